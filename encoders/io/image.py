"""Bring images to what a model takes: 8-bit RGB or measured bands, at its size."""

import math
import warnings
from typing import TypeVar

import numpy as np
import torch
from PIL import Image

from encoders.errors import InputError, InputWarning
from encoders.io.arrays import as_floats
from encoders.io.image_files import Bands, Opened
from encoders.messages import counted
from encoders.spec import ImageSpec

# Longer images are cut to their middle: training crops are square, and would rarely reach the ends.
MAX_ASPECT = 2
# In 16 bits, values below this leave a picture at most 16 shades.
DARK = 1 << 12
_OWN_MODEL = "a model that is pretrained on such images keeps their bands and their scale"

Pixels = TypeVar("Pixels", np.ndarray, torch.Tensor)


def model_pixels(opened: Opened, side: int, spec: ImageSpec) -> np.ndarray:
    """Give (height, width, bands) with this short side: uint8 colours, or float32 measurements."""
    if not spec.is_measured:
        return fit_short_side(as_colour(opened), side)
    bands = as_bands(opened)
    if bands.values.shape[2] != spec.bands and not (
        bands.states_alpha and bands.values.shape[2] == spec.bands + 1
    ):
        raise InputError(f"it has {counted(bands.values.shape[2], 'band')}, but the model takes {spec.bands}")
    if bands.values.dtype == np.uint8 and spec.is_deep:
        raise InputError(f"it has 8 bits, but the model takes values up to {max(spec.band_ranges):g}")
    planes = (known_values(bands, band) for band in range(spec.bands))
    return np.stack([fit_short_side(Image.fromarray(_filled(plane)), side) for plane in planes], 2)


def is_measured(opened: Opened) -> bool:
    """Say whether 8-bit RGB would lose an image's depth or its bands."""
    if isinstance(opened, Image.Image):
        return opened.mode.startswith(("I", "F"))
    values = opened.values
    if values.shape[2] - has_alpha(opened) not in (1, 3):
        return True
    if opened.is_file or values.dtype.kind == "u":
        return values.dtype not in (np.uint8, bool)
    return math.isnan(opened.white or _white_level(values) or math.nan)


def has_alpha(bands: Bands) -> bool:
    """Say whether the last band is transparency. Libraries call any fourth band so, but alpha is flat."""
    if bands.values.shape[2] not in (2, 4) or (bands.is_file and not bands.states_alpha):
        return False
    last, white = bands.values[..., -1], bands.white or _white_level(bands.values)
    return (
        bool((last == white).any() and ((last == 0) | (last == white)).mean() >= 0.5)
        or 0 < last.min() == last.max()
    )


def as_bands(opened: Opened) -> Bands:
    """Give any image as numbers."""
    if isinstance(opened, Bands):
        return opened
    is_direct = opened.mode.startswith(("I", "F")) or opened.mode in ("L", "LA", "RGBA")
    values = np.asarray(opened if is_direct else as_colour(opened))
    return Bands(values.reshape(*values.shape[:2], -1), None, opened.mode in ("LA", "RGBA"), is_file=True)


def known_values(bands: Bands, band: int) -> np.ndarray:
    """Give one band as float32, with NaN where it has no data."""
    plane = as_floats(stored := bands.values[..., band])
    return plane if bands.no_data is None else np.where(stored != bands.no_data, plane, np.nan)


def _filled(plane: np.ndarray) -> np.ndarray:
    """Resizing would spread a hole, so it takes the mean of the rest."""
    if (is_hole := np.isnan(plane)).all():
        raise InputError("one of its bands has no data at all")
    return np.where(is_hole, plane[~is_hole].mean(), plane) if is_hole.any() else plane


def as_colour(opened: Opened) -> Image.Image:
    """Give an image as a viewer shows it: in RGB, and on white if it is transparent."""
    if isinstance(opened, Image.Image) and opened.mode.startswith(("I", "F")):
        grey = _to_bytes(bands := as_bands(opened))[..., 0]
        if "transparency" in opened.info:
            grey[bands.values[..., 0] == opened.info["transparency"]] = 255
        return Image.fromarray(grey).convert("RGB")
    if isinstance(opened, Bands):
        if opened.states_rgb and opened.values.shape[2] == 4 and not opened.states_alpha:
            opened = opened._replace(values=opened.values[..., :3])
        if (count := opened.values.shape[2]) not in (1, 3) and not (opened.states_alpha or has_alpha(opened)):
            raise InputError(f"it has {count} bands, but this model takes pictures in colour; {_OWN_MODEL}")
        values = _to_bytes(opened)
        opened = Image.fromarray(np.ascontiguousarray(values[..., 0] if count == 1 else values))
    if opened.has_transparency_data:
        opened = Image.alpha_composite(Image.new("RGBA", opened.size, "white"), opened.convert("RGBA"))
    return opened if opened.mode == "RGB" else opened.convert("RGB")


def white_of(values: np.ndarray) -> float:
    """Find the value of white in an array of pictures, or give NaN if it holds measurements."""
    if values.dtype.kind not in "fiub" or not values.size:
        return math.nan
    scanned = values.dtype.kind in "fi" or values.dtype.itemsize > 2
    extremes = [np.fmin.reduce(values, None), np.fmax.reduce(values, None)] if scanned else [0]
    return _white_level(np.array(extremes, values.dtype)) or math.nan


def _white_level(values: np.ndarray) -> float | None:
    """From the type for 8 and 16 bits, and else 1 or 255, whichever fits."""
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return np.iinfo(values.dtype).max
    low, high = float(values.min()), float(values.max())
    # Resizing and rounding overshoot a little.
    return next((white for white in (1, 255) if -0.02 * white <= low > -1 and high <= 1.02 * white), None)


def _to_bytes(bands: Bands) -> np.ndarray:
    values = bands.values
    if values.dtype == np.uint8 and bands.white in (None, 255):
        return values
    low, high = float(values.min()), float(values.max())
    # Pillow holds some pictures of 16 bits in 32.
    is_16_bits = bands.is_file and values.dtype.kind in "iu" and 0 <= low <= high <= 65_535
    white = bands.white or (65_535 if is_16_bits else _white_level(values))
    if white is None or math.isnan(white + low):
        found = f"run from {low:g} to {high:g}" if math.isfinite(low + high) else "are not all finite"
        raise InputError(f"its values {found}, which is not the range of a picture; {_OWN_MODEL}")
    if white == 65_535 and 0 < high < DARK:
        warnings.warn(
            InputWarning(f"Images that use little of their 16 bits come out dark; {_OWN_MODEL}."),
            stacklevel=1,
        )
    if white == 65_535 and bands.is_file and values.shape[2] > 1:
        return (values >> 8).astype(np.uint8)  # As Pillow reads colours.
    return np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)


def fit_short_side(image: Image.Image, side: int) -> np.ndarray:
    """Resize an image to an array whose short side is `side`."""
    size, box = short_side_box(image.size, side)
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))


def short_side_box(
    size: tuple[int, int], side: int
) -> tuple[tuple[int, int], tuple[float, float, float, float]]:
    """Give the width and height that an image of this size gets, and the box of it that they show."""
    scale = side / min(size)
    # The margin is even, so that the centre crop is the same however long the image is.
    width, height = (
        min(side + 2 * int((length * scale - side) / 2 + 1e-9), side + side * (MAX_ASPECT - 1) // 2 * 2)
        for length in size
    )
    left, top = max(0.0, size[0] - width / scale) / 2, max(0.0, size[1] - height / scale) / 2
    return (width, height), (left, top, size[0] - left, size[1] - top)


def centre_square(pixels: Pixels, side: int) -> Pixels:
    """Cut the central square out of (..., height, width, channels)."""
    top, left = (pixels.shape[-3] - side) // 2, (pixels.shape[-2] - side) // 2
    return pixels[..., top : top + side, left : left + side, :]
