"""What a sample of the training images says about the size, colour and augmentation that suit them."""

import logging
import statistics
from contextlib import suppress

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.image.readers import ImageOpener
from encoders.errors import InputError
from encoders.io.image import as_bands, centre_square, known_values
from encoders.io.image_files import Bands, Opened

log = logging.getLogger(__name__)

SIZED_IMAGES = 50
PATCH_SIZES, CELL_SIZES = (32, 48), (32, 64, 96, 128)
FINE_SIZES = (192, 256)
# A photograph has about the same variance in each octave, so its finest holds far less than this share.
MOST_LOST = 0.2
# An image is enlarged, or shrunk, to the first size that is at least this share of its own.
LEAST_KEPT = 0.8
# JPEG leaves a little colour in a grey image.
MOST_CHROMA = 2 / 255
THUMBNAIL, REGIONS, FEWEST_TO_JUDGE = 32, 8, 400


def suitable_size(opener: ImageOpener, of_cells: bool) -> int:
    """Choose the model's size from a few images. Enlarging tiny ones would cost time and add nothing."""
    sizes: tuple[int, ...] = CELL_SIZES if of_cells else PATCH_SIZES
    sides, losses = [], []
    for index in opener.surveyed(SIZED_IMAGES):
        with suppress(InputError):
            opened = opener.open(index, FINE_SIZES[-1] if of_cells else sizes[-1])
            sides.append(min(opened.values.shape[:2] if isinstance(opened, Bands) else opened.size))
            if of_cells and LEAST_KEPT * sides[-1] > sizes[-1]:
                losses.append(finer_share(_brightness(opened, min(sides[-1], FINE_SIZES[-1])), sizes[-1]))
    kept = LEAST_KEPT * statistics.median(sides or sizes[-1:])
    if kept > sizes[-1] and (lost := statistics.median(losses or [0])) > MOST_LOST:
        said = "The images keep a larger size, because %.0f%% of their variance is too fine for %d pixels."
        log.info(said, 100 * lost, sizes[-1])
        sizes = FINE_SIZES
    return next((size for size in sizes if size >= kept), sizes[-1])


def finer_share(square: Tensor, side: int) -> float:
    """Give the share of a square's variance that lies in frequencies which this side cannot hold."""
    power = torch.fft.fft2(square.double() - square.double().mean()).abs().square()
    is_finer = torch.fft.fftfreq(len(square), 1 / len(square)).abs().round() > side / 2
    return float(power[is_finer[:, None] | is_finer].sum() / power.sum().clamp_min(1e-30))


def _brightness(opened: Opened, side: int) -> Tensor:
    """The central square at this side, as the mean of up to three bands."""
    bands = as_bands(opened)
    bands = bands._replace(values=centre_square(bands.values, min(bands.values.shape[:2])))
    planes = np.stack([known_values(bands, band) for band in range(min(3, bands.values.shape[2]))])
    plane = torch.from_numpy(planes).nanmean(0)
    plane = plane.nan_to_num(float(plane.nanmean().nan_to_num()))
    return F.interpolate(plane[None, None], (side, side), mode="bicubic", antialias=True)[0, 0]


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
