"""The patch grid, and the encoder that sees one patch at a time."""

from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.base import Encoder
from encoders.spec import ImageSpec

# ITU-R 601, as in JPEG and Pillow.
LUMA = (0.299, 0.587, 0.114)


def cut_patches(images: Tensor, geometry: Geometry) -> Tensor:
    """Cut (batch, height, width, 3) into (batch, rows, cols, size, size, 3)."""
    size, stride = geometry.receptive_field, geometry.hop
    return images.unfold(1, size, stride).unfold(2, size, stride).permute(0, 1, 2, 4, 5, 3).contiguous()


def luma(pixels: Tensor) -> Tensor:
    """Turn colours (..., 3) into brightness (..., 1)."""
    red, green, blue = pixels.split(1, dim=-1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


class PatchEncoder(Encoder):
    """Maps patches (..., size, size, 3) in 0..1 to latents (..., dim). Its `net` takes channels first.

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
