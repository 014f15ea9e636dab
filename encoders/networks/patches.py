"""The patch grid, and the encoder that sees one patch at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.base import Encoder
from encoders.networks.trunk import Trunk
from encoders.spec import ImageSpec

# ITU-R 601, as in JPEG and Pillow.
LUMA = (0.299, 0.587, 0.114)
# In ranges. Further out, a hot pixel would drown its patch.
OVERSHOOT = 4
# Training's crops show things enlarged, so a whole image is seen at least this much larger than a view.
LEAST_ENLARGEMENT = 1.5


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
        return self.net(self.prepared(patches.flatten(0, -4))).unflatten(0, patches.shape[:-3])

    def prepared(self, x: Tensor) -> Tensor:
        """Turn (n, height, width, bands) in 0..1 into what `net` takes."""
        x = luma(x) if self.grey else x
        x = 4 * x - 2 if self.standardises else x  # Photographs then have about unit variance.
        return x.permute(0, 3, 1, 2)


class TrunkEncoder(PatchEncoder):
    """This encoder trains on patches, which it may shrink, and can then run over a whole image."""

    net: Trunk

    def __init__(self, image: ImageSpec, net: Trunk, of_cells: bool) -> None:
        super().__init__(image, net, net.dim, standardises=True)
        self.view_side = image.view_side
        # A map that the loss shapes directly is worse for a probe, so the earlier ones are kept from it.
        self.unread = net.dim - net.channels[-1] if of_cells else 0

    def forward(self, patches: Tensor, lengths: None = None) -> Tensor:
        """Encode each patch on its own."""
        return self.net.latents(self._views(patches), (1, 1)).view(*patches.shape[:-3], -1)

    def whole(self, images: Tensor) -> Tensor:
        """Encode (batch, height, width, bands) in one piece, so that a latent also sees past its patch."""
        rows, cols = (int(self.geometry.frames(side)) for side in images.shape[1:3])
        covered = images[:, : self.geometry.samples(rows), : self.geometry.samples(cols)]
        x, patch = self.prepared(covered), self.geometry.receptive_field
        if (scale := LEAST_ENLARGEMENT * self.view_side / patch) > 1:
            x = F.interpolate(x, [round(scale * side) for side in x.shape[2:]], mode="bilinear")
        return self.net.latents(x, (rows, cols))

    def joined(self, views: Tensor, lengths: None = None) -> Tensor:
        """Do what `whole` does for augmented views (batch, 1, 1, side, side, bands), at their own scale."""
        cells = views.shape[3] // self.view_side
        return self.net.latents(self.prepared(views.flatten(0, 2)), (cells, cells))

    def calibrate(self, images: Tensor) -> None:
        """Fit the first layer's whitening to training images (batch, height, width, bands) in 0..1."""
        self.net.stem.calibrate(self._views(cut_patches(images, self.geometry)))

    def _views(self, patches: Tensor) -> Tensor:
        x = self.prepared(patches.flatten(0, -4))
        # Augmentation has already resized its views.
        return x if x.shape[2] == self.view_side else F.interpolate(x, self.view_side, mode="bilinear")
