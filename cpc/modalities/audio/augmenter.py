"""The two views of a batch of audio."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from cpc.data.batch import SHARED_DRAWS, Batch
from cpc.data.sampler import HostBatch
from cpc.modalities.audio.augment import augment_mel, augment_waveform
from cpc.modalities.audio.draws import draw_backgrounds, draw_for_mel, draw_for_waveform
from cpc.modalities.augmenter import Augmenter, Draws
from cpc.modalities.pretrained_encoder import PretrainedEncoder
from cpc.runtime.randomness import Purpose, generator
from encoders.networks.logmel import SpectralEncoder

# NumPy's time goes into its calls, not their numbers, so one draw serves both views of several updates.
UPDATES_PER_DRAW = 16


class AudioAugmenter(Augmenter):
    """A spectral encoder is augmented on its mel power, and any other on the waveform."""

    _drawn: tuple[object, Draws] = (None, {})

    @property
    def _hop(self) -> int:
        """The time scale of the effects. A pretrained model's pieces are far too long for one."""
        own = self.model.custom.encoder
        return int(
            (own.pretrained if isinstance(own, PretrainedEncoder) else self.model.encoder).geometry.hop
        )

    def draw(self, drawn: HostBatch, step: int) -> Batch[np.ndarray]:
        batch, (size, *shape) = super().draw(drawn, step), drawn.x.shape
        if not self.config.augment.enabled:
            return batch
        block, within = divmod(step, UPDATES_PER_DRAW)
        if (key := (block, drawn.x.shape)) != self._drawn[0]:
            rng = generator(self.config.model.seed, Purpose.CONTEXT_VIEW, block)
            self._drawn = key, self._draw(rng, 2 * UPDATES_PER_DRAW * size, *shape)
        context, target = (
            {
                name: x if name in SHARED_DRAWS else x[first : first + size]
                for name, x in self._drawn[1].items()
            }
            for first in (2 * within * size, (2 * within + 1) * size)
        )
        target.pop("kept", None)  # A silenced target would leave nothing to predict.
        augment, encoder = self.config.augment, self.model.encoder
        if augment.mix and drawn.backgrounds is not None:
            rng = generator(self.config.model.seed, Purpose.BACKGROUNDS, step)
            is_spectral = isinstance(encoder, SpectralEncoder)
            length = encoder.front_end.geometry.frames(shape[0]) if is_spectral else shape[0]
            for view in [context] if augment.shared_view else [context, target]:
                view |= draw_backgrounds(augment.mix, drawn.backgrounds, rng, size, length)
        target = {} if augment.shared_view else target
        return batch._replace(lengths=drawn.lengths, context_draws=context, target_draws=target)

    def views(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        encoder, lengths = self.model.encoder, batch.lengths
        x = encoder.front_end.power(batch.x) if isinstance(encoder, SpectralEncoder) else batch.x
        if not self.config.augment.enabled:
            return x, x

        def view(draws: Mapping[str, Tensor]) -> Tensor:
            assert lengths is not None
            if isinstance(encoder, SpectralEncoder):
                return augment_mel(x, encoder.front_end.geometry.frames(lengths), draws)
            return augment_waveform(x, lengths, self._hop, draws)

        first = view(batch.context_draws)
        return first, first if self.config.augment.shared_view else view(batch.target_draws)

    def _draw(self, rng: np.random.Generator, batch: int, length: int, channels: int) -> Draws:
        encoder, augment = self.model.encoder, self.config.augment
        if not isinstance(encoder, SpectralEncoder):
            return draw_for_waveform(augment, rng, (batch, length, channels), self._hop)
        mel = encoder.front_end
        return draw_for_mel(augment, rng, (batch, mel.geometry.frames(length), channels), mel.centres_hz)
