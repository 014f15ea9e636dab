"""Windows of audio, and their two views."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from cpc.data.augment import augment_mel, augment_waveform
from cpc.data.augment_draws import Draws, draw_for_mel, draw_for_waveform
from cpc.data.config import AugmentConfig
from cpc.data.windows import Batch
from cpc.training.randomness import Purpose, generator
from cpc.training.runner import Inputs, under
from cpc.training.sequence_feed import SequenceFeed
from encoders.latent import MelEncoder


class AudioFeed(SequenceFeed):
    def inputs(self, batch: Batch, step: int) -> dict[str, np.ndarray]:
        seed, augment, plan = self.config.model.seed, self.config.augment, super().inputs(batch, step)
        if augment.enabled:
            plan["lengths"] = batch.lengths
            # A silenced target would leave nothing to predict.
            for view, purpose, effects in (
                ("context", Purpose.CONTEXT_VIEW, augment),
                ("target", Purpose.TARGET_VIEW, replace(augment, drop_time=0)),
            ):
                draws = self._draw(effects, generator(seed, purpose, step), batch.x.shape)
                plan |= {f"{view}/{name}": values for name, values in draws.items()}
        return plan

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

    def _draw(self, augment: AugmentConfig, rng: np.random.Generator, shape: tuple[int, ...]) -> Draws:
        encoder = self.model.encoder
        if not isinstance(encoder, MelEncoder):
            return draw_for_waveform(augment, rng, shape, encoder.geometry.hop)
        (batch, length, channels), front_end = shape, encoder.front_end
        return draw_for_mel(
            augment, rng, (batch, front_end.geometry.frames(length), channels), front_end.centres_hz
        )
