"""Norms that keep half-precision activations in half precision.

CUDA's autocast would widen them to float32 and back, which moves more bytes than all the convolutions do.
torch's kernels take their sums in float32 either way.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.numerics import full_precision, is_half_on_cuda


class LayerNorm(nn.LayerNorm):
    """This is torch's layer norm, except that half precision on CUDA stays so."""

    def forward(self, x: Tensor) -> Tensor:
        """Normalise the last axis."""
        if not is_half_on_cuda(x):
            return super().forward(x)
        with full_precision(x.device):
            weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
            return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


class PatchNorm(nn.GroupNorm):
    """Layer norm over one patch's pixels and channels."""

    def __init__(self, channels: int) -> None:
        super().__init__(1, channels)

    def forward(self, x: Tensor) -> Tensor:
        """Normalise each patch of (patches, channels, height, width)."""
        if not is_half_on_cuda(x):
            return super().forward(x)
        with full_precision(x.device):
            return F.group_norm(x, 1, self.weight.to(x.dtype), self.bias.to(x.dtype), self.eps)


def optional_norm(width: int, norm: bool) -> nn.Module:
    """Give a layer norm, or a module that does nothing."""
    return LayerNorm(width) if norm else nn.Identity()
