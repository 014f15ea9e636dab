"""Windows of audio, and their two views."""

import numpy as np
from torch import Tensor, nn

from cpc.data.windows import HostBatch
from cpc.modalities.audio.augment import augment_mel, augment_waveform
from cpc.modalities.audio.draws import Draws, draw_for_mel, draw_for_waveform
from cpc.runtime.randomness import Purpose, generator
from cpc.training.sequence_feed import SequenceFeed
from cpc.training.shares import SHARED_DRAWS
from cpc.training.staging import Inputs, under
from encoders.networks.waveform import MelEncoder

# NumPy's time goes into its calls, not their numbers, so one draw serves both views of several updates.
UPDATES_PER_DRAW = 16


class AudioFeed(SequenceFeed):
    _drawn: tuple[object, Draws] = (None, {})

    def inputs(self, batch: HostBatch, step: int) -> dict[str, np.ndarray]:
        plan, (size, *shape) = super().inputs(batch, step), batch.x.shape
        if not self.config.augment.enabled:
            return plan
        block, within = divmod(step, UPDATES_PER_DRAW)
        if (key := (block, batch.x.shape)) != self._drawn[0]:
            rng = generator(self.config.model.seed, Purpose.CONTEXT_VIEW, block)
            self._drawn = key, self._draw(rng, 2 * UPDATES_PER_DRAW * size, *shape)
        for view, first in (("context", 2 * within * size), ("target", (2 * within + 1) * size)):
            for name, values in self._drawn[1].items():
                plan[f"{view}/{name}"] = values if name in SHARED_DRAWS else values[first : first + size]
        plan.pop("target/kept", None)  # A silenced target would leave nothing to predict.
        return plan | {"lengths": batch.lengths}

    def views(self, plan: Inputs) -> tuple[Tensor, Tensor]:
        """The inputs of the context and of the targets: mel power for a mel encoder, else waveforms."""
        encoder = self.model.encoder
        x = encoder.front_end.power(plan["x"]) if isinstance(encoder, MelEncoder) else plan["x"]
        if not self.config.augment.enabled:
            return x, x

        def view(prefix: str) -> Tensor:
            draws = under(plan, prefix)
            if isinstance(encoder, MelEncoder):
                return augment_mel(x, encoder.front_end.geometry.frames(plan["lengths"]), draws)
            return augment_waveform(x, plan["lengths"], encoder.geometry.hop, draws)

        return view("context/"), view("target/")

    def encode(self, encoder: nn.Module, view: Tensor, lengths: Tensor | None) -> Tensor:
        return encoder.from_power(view) if isinstance(encoder, MelEncoder) else encoder(view, lengths)

    def throughput(self, samples_per_second: float) -> dict[str, float]:
        return {"audio_seconds_per_second": samples_per_second / self.model.sample_rate}

    def _draw(self, rng: np.random.Generator, batch: int, length: int, channels: int) -> Draws:
        encoder, augment = self.model.encoder, self.config.augment
        if not isinstance(encoder, MelEncoder):
            return draw_for_waveform(augment, rng, (batch, length, channels), encoder.geometry.hop)
        front_end = encoder.front_end
        return draw_for_mel(
            augment, rng, (batch, front_end.geometry.frames(length), channels), front_end.centres_hz
        )
