"""What a sample of the training images says about the size, colour and augmentation that suit them."""

import statistics
from contextlib import suppress

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.image.readers import ImageOpener
from encoders.errors import InputError
from encoders.io.image_files import Bands

SIZED_IMAGES = 50
PATCH_SIZES, CELL_SIZES = (32, 48), (32, 64, 96, 128)
# An image is enlarged, or shrunk, to the first size that is at least this share of its own.
LEAST_KEPT = 0.8
# JPEG leaves a little colour in a grey image.
MOST_CHROMA = 2 / 255
THUMBNAIL, REGIONS, FEWEST_TO_JUDGE = 32, 8, 400


def suitable_size(opener: ImageOpener, of_cells: bool) -> int:
    """Choose the model's size from a few images. Enlarging tiny ones would cost time and add nothing."""
    sizes, sides = CELL_SIZES if of_cells else PATCH_SIZES, []
    for index in opener.surveyed(SIZED_IMAGES):
        with suppress(InputError):
            opened = opener.open(index, sizes[-1])
            sides.append(min(opened.values.shape[:2] if isinstance(opened, Bands) else opened.size))
    kept = LEAST_KEPT * statistics.median(sides or sizes[-1:])
    return next((size for size in sizes if size >= kept), sizes[-1])


def has_colour(images: Tensor) -> bool:
    """Say whether any of the images (n, height, width, 3) in 0..1 has more colour than rounding leaves."""
    return bool((images.diff(dim=-1).abs().mean((1, 2, 3)) > MOST_CHROMA).any())


def has_natural_up(images: Tensor) -> bool:
    """Say whether a linear classifier tells images (n, height, width, bands) from their upside-down copies.

    It sees where brightness and detail lie, and is scored on the half of the images that it was not fitted
    to. Too few images count as upright, because turning those costs more than not turning the others.
    """
    if len(images) < FEWEST_TO_JUDGE:
        return True
    grey = F.adaptive_avg_pool2d(images.mean(-1)[:, None], THUMBNAIL)
    grey = F.layer_norm(grey, grey.shape[1:])
    maps = F.adaptive_avg_pool2d(torch.cat([grey, grey.diff(dim=3, append=grey[..., -1:]).abs()], 1), REGIONS)
    tilts = (maps - maps.flip(2))[:, :, : REGIONS // 2].flatten(1).double()
    tilts /= tilts.square().mean(0).sqrt().clamp_min(1e-6)
    halves, margins = tilts.tensor_split(2), []
    for fitted, held_out in (halves, halves[::-1]):
        spread = fitted.T @ fitted / len(fitted) + torch.eye(tilts.shape[1])
        margins.append(held_out @ torch.linalg.solve(spread, fitted.mean(0)))
    # Each image is in one half's fit and the other's score, which doubles the variance of guessing.
    return bool(torch.cat(margins).sign().mean() > 1.5 * (2 / len(images)) ** 0.5)
