"""The small audio encoder."""

from typing import Self

from torch import Tensor

from encoders.geometry import Geometry
from encoders.networks.layers import perceptron, sliding_windows, zero_padding
from encoders.networks.logmel import LogMel, SpectralEncoder
from encoders.spec import ModelSpec


class MelEncoder(SpectralEncoder):
    """This is a multilayer perceptron on each stack of log-mel frames.

    With no padding, z cannot tell position.
    """

    def __init__(
        self, front_end: LogMel, dim: int, width: int, layers: int, stacking: Geometry, norm: bool
    ) -> None:
        super().__init__(front_end)
        self.dim, self.stacking = dim, stacking
        self.geometry = Geometry.of_stack([front_end.geometry, stacking])
        self.layers = perceptron(stacking.receptive_field * front_end.dim, width, layers, dim, norm)

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        own = spec.network
        stacking = Geometry(own.mel_stride, own.mel_stack)
        return cls(
            LogMel(spec.audio), own.latent_dim, own.encoder_width, own.encoder_layers, stacking, own.has_norm
        )

    def from_frames(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        stacks = frames.unfold(1, self.stacking.receptive_field, self.stacking.hop)
        return self.layers(stacks.transpose(2, 3).flatten(2))

    def portable(self, x: Tensor, lengths: Tensor) -> Tensor:
        frames = self.front_end.portable(zero_padding(x, lengths))
        return self.layers(sliding_windows(frames, self.stacking).flatten(2))
