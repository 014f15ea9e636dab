"""The small image encoder."""

import math
from contextlib import nullcontext
from typing import Self

from torch import Tensor, nn

from encoders.networks.catalogue import NetworkSpec
from encoders.networks.norms import optional_norm
from encoders.networks.numerics import full_precision
from encoders.spec import ModelSpec

# The small encoder's filters move by about this share of a patch, whatever its size.
SMALL_STRIDE = 1 / 6


class SmallConvNet(nn.Sequential):
    """Applies one convolution, the maximum of each filter in each quarter of the patch, then a perceptron."""

    def __init__(self, channels: int, patch_size: int, network: NetworkSpec) -> None:
        super().__init__()
        width, self.dim = network.encoder_width, network.latent_dim
        stride = max(1, round(patch_size * SMALL_STRIDE))
        # With the remainder, the last position ends at the patch's edge.
        kernel = min(max(3, 2 * stride + patch_size % stride), patch_size)
        positions = (patch_size - kernel) // stride + 1
        side = 2 if positions > 2 else 1
        self.append(nn.Conv2d(channels, width, kernel, stride))
        self.append(nn.MaxPool2d(math.ceil(positions / side), positions // side))
        self.extend([nn.ReLU(inplace=True), _FlattenChannelsLast()])
        for index in range(max(1, network.encoder_layers - 1)):
            self.append(nn.Linear(self.dim if index else side * side * width, self.dim))
            self.append(optional_norm(self.dim, network.has_norm))
            self.append(nn.ReLU(inplace=True))

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        return cls(spec.image.channels, spec.image.grid.receptive_field, spec.network)

    def forward(self, x: Tensor) -> Tensor:
        """Map patches (n, channels, size, size) to latents (n, dim)."""
        convolve, pool, *rest = self
        # CPUs pool slowly in half precision.
        with full_precision(x.device) if x.is_cpu else nullcontext():
            x = pool(convolve(x))
        for layer in rest:
            x = layer(x)
        return x


class _FlattenChannelsLast(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)
