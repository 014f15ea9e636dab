"""The patch grid, and the encoder that sees one patch at a time."""

import torch
from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.base import Encoder
from encoders.spec import ImageSpec

# ITU-R 601, as in JPEG and Pillow.
LUMA = (0.299, 0.587, 0.114)
# In ranges. Further out, a hot pixel would drown its patch.
OVERSHOOT = 4


def cut_patches(images: Tensor, geometry: Geometry) -> Tensor:
    """Cut (batch, height, width, bands) into (batch, rows, cols, size, size, bands)."""
    size, stride = geometry.receptive_field, geometry.hop
    return images.unfold(1, size, stride).unfold(2, size, stride).permute(0, 1, 2, 4, 5, 3).contiguous()


def to_unit(pixels: Tensor, image: ImageSpec) -> Tensor:
    """Scale floats (..., bands) to 0..1, from colours up to 255 or from measurements, which may overshoot."""
    if not image.is_measured:
        return pixels / 255
    # Band by band, because a tensor of the ranges would have to be copied to the device in every update.
    ranges = zip(pixels.split(1, -1), image.band_ranges[::2], image.band_ranges[1::2], strict=True)
    return torch.cat([(band - low) / (high - low) for band, low, high in ranges], -1).clamp(
        -OVERSHOOT, 1 + OVERSHOOT
    )


def luma(pixels: Tensor) -> Tensor:
    """Turn colours (..., 3) into brightness (..., 1). Any other number of bands gives their mean."""
    if pixels.shape[-1] != 3:
        return pixels.mean(-1, keepdim=True)
    red, green, blue = pixels.split(1, dim=-1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


class PatchEncoder(Encoder):
    """Maps patches (..., size, size, bands) in 0..1 to latents (..., dim). Its `net` takes channels first.

    Each patch is a batch item of its own, so its latent cannot depend on its place or its neighbours.
    """

    def __init__(self, image: ImageSpec, net: nn.Module, dim: int, standardises: bool) -> None:
        super().__init__()
        self.geometry, self.grey, self.standardises = image.grid, image.grey, standardises
        self.net, self.dim = net, dim

    def forward(self, patches: Tensor, lengths: None = None) -> Tensor:
        """Encode each patch on its own."""
        x = patches.flatten(0, -4)
        x = luma(x) if self.grey else x
        x = 4 * x - 2 if self.standardises else x  # Photographs then have about unit variance.
        return self.net(x.permute(0, 3, 1, 2)).unflatten(0, patches.shape[:-3])
