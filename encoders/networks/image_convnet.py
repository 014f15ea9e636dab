"""The conv encoder of images."""

from itertools import pairwise
from typing import Self

import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.trunk import StandardisedConv, Trunk, WhitenedConv
from encoders.spec import ModelSpec

# A third would leave a patch's map all edge.
POOLED_STAGES = 2
RESIDUAL_GAIN = 0.5


class _Stage(nn.Module):
    """Applies a convolution, perhaps a pooling, and then any number of residual convolutions."""

    def __init__(self, inputs: int, width: int, size: int, pools: bool, depth: int) -> None:
        super().__init__()
        self.conv, self.pools = StandardisedConv(inputs, width, size), pools
        self.residuals = nn.ModuleList(
            StandardisedConv(width, width, gain=RESIDUAL_GAIN) for _ in range(depth - 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        # Not in place: on a view, that makes autograd copy the gradient into a slow layout.
        x = F.relu(F.max_pool2d(x, 2, ceil_mode=True) if self.pools else x)
        for conv in self.residuals:
            x = F.relu(conv(x) + x)
        return x


class ImageConvNet(Trunk):
    """Stacks convolutions on a stem whose stride grows with the image, so that their cost does not."""

    def __init__(self, bands: int, stride: int, channels: tuple[int, ...], depth: int) -> None:
        super().__init__()
        self.channels, last = channels, len(channels) - 2
        self.strides = tuple(stride << min(stage, POOLED_STAGES) for stage in range(len(channels)))
        self.stem = WhitenedConv(bands, channels[0], max(3, 2 * stride), stride)
        self.stem.padding = ((stride + 1) // 2,) * 2
        # The last stage is one 1x1 convolution, which makes many features for little arithmetic.
        self.stages = nn.ModuleList(
            _Stage(
                inputs, width, 1 if stage == last else 3, stage < POOLED_STAGES, 1 if stage == last else depth
            )
            for stage, (inputs, width) in enumerate(pairwise(channels))
        )

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        image, network = spec.image, spec.network
        return cls(image.channels, image.stem_stride, network.conv_channels, network.conv_depth)

    def maps(self, x: Tensor) -> list[Tensor]:
        maps = [F.relu(self.stem(x), inplace=True)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps
