"""The encoder of series: (batch, time, signals) in their own units, with NaN for missing -> latents."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.base import Encoder
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.custom import CustomEncoder
from encoders.networks.layers import perceptron, sliding_windows
from encoders.spec import ModelSpec

# In deviations. A spike beyond this would drown every other signal of its frame.
FARTHEST = 10.0


class Scaler(nn.Module):
    """Standardises each signal with constants of the training split."""

    mean: Tensor
    deviation: Tensor
    """0 for a signal that was constant, which the model then ignores."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Give the values, with 0 where they are missing, and 1 or 0 for whether they are known."""
        known = x.isfinite()
        scale = torch.where(self.deviation > 0, 1 / self.deviation, 0)
        values = (torch.where(known, x, self.mean) - self.mean) * scale
        return values.clamp(-FARTHEST, FARTHEST), known.to(values.dtype)

    def calibrate(self, recordings: Sequence[np.ndarray]) -> None:
        """Measure each signal's mean and deviation on recordings (time, signals)."""
        values = np.ma.masked_invalid(np.concatenate(recordings).astype(np.float64))
        # So that one code such as -9999 cannot flatten its signal, values far beyond the rest do not count.
        low, high = np.nanquantile(
            np.where(values.mask.all(0), 0, values.filled(np.nan)), [0.01, 0.99], axis=0
        )
        reach = np.where(high > low, FARTHEST * (high - low), np.inf)
        values = np.ma.masked_where((values < low - reach) | (values > high + reach), values)
        mean, deviation = values.mean(0).filled(0), values.std(0).filled(0)
        self.mean.copy_(torch.from_numpy(mean))
        self.deviation.copy_(torch.from_numpy(np.where(deviation > 1e-7 * np.abs(mean), deviation, 0)))


class SeriesEncoder(Encoder):
    """This is the base of the encoders of series. Training calibrates its `scaler`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scaler = Scaler(channels)

    def frames(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Cut the scaler's two results into (batch, frames, signals, samples)."""
        values, known = (
            each.unfold(1, self.geometry.receptive_field, self.geometry.hop) for each in self.scaler(x)
        )
        return values, known

    def portable_frames(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Do as `frames`, with operations that export to ONNX."""
        values, known = (sliding_windows(each, self.geometry).transpose(2, 3) for each in self.scaler(x))
        return values, known


class FrameEncoder(SeriesEncoder):
    """This is a perceptron on each frame. With no padding, z cannot tell position."""

    cpu_batch_frames = 1 << 12  # Its activations then stay in the cache.

    def __init__(self, channels: int, geometry: Geometry, network: NetworkSpec) -> None:
        super().__init__(channels)
        self.geometry, self.dim = geometry, network.latent_dim
        inputs = channels * (geometry.receptive_field + 3)
        self.layers = perceptron(
            inputs, network.encoder_width, network.encoder_layers, self.dim, network.has_norm
        )

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        series = spec.series
        assert series.frame_samples and series.hop_samples
        return cls(len(series.signals), Geometry(series.hop_samples, series.frame_samples), spec.network)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map signals (batch, time, signals), in their own units, to latents (batch, frames, dim)."""
        return self._from_frames(*self.frames(x))

    def portable(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self._from_frames(*self.portable_frames(x))

    def _from_frames(self, values: Tensor, known: Tensor) -> Tensor:
        level, spread, shape = level_and_shape(values, known)
        return self.layers(
            torch.cat([level, spread.log() / 2 + 1, 1 - known.mean(3, keepdim=True), shape], 3).flatten(2)
        )


class CustomSeriesEncoder(SeriesEncoder):
    """Adapts a user's module, which gets standardised signals with 0 for what is missing."""

    def __init__(self, module: nn.Module, channels: int) -> None:
        super().__init__(channels)
        self.custom = CustomEncoder(module, channels)
        self.geometry, self.dim = self.custom.geometry, self.custom.dim

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map signals (batch, time, signals), in their own units, to latents (batch, frames, dim)."""
        return self.custom(self.scaler(x)[0], lengths)


def level_and_shape(values: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give each frame's mean and deviation over its known samples, and the frame without its mean."""
    count = known.sum(3, keepdim=True).clamp_min(1)
    level = values.sum(3, keepdim=True) / count
    shape = (values - level) * known
    return level, (shape.square().sum(3, keepdim=True) / count + 1e-4).sqrt(), shape
