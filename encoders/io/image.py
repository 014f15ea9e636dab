"""Decode images to upright 8-bit RGB, and bring them to a model's size."""

import io
import math
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps

from encoders.errors import InputError
from encoders.io.files import File, open_binary

# Just under the size at which Pillow starts to warn.
MAX_PIXELS = 89_000_000
# Pillow reads more, such as EPS, for which it would run another program.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
# Longer images are cut to their middle: training crops are square, and would rarely reach the ends.
MAX_ASPECT = 2

Pixels = TypeVar("Pixels", np.ndarray, torch.Tensor)


def read_image(file: File, least_side: int | None = None) -> Image.Image:
    """Decode a file to upright RGB.

    With `least_side`, a JPEG is decoded at the smallest of its built-in scales that keeps that much.
    """
    try:
        Image.init()
        formats = [name for name in FORMATS if name in Image.OPEN]
        with (
            open_binary(file) as (stream, _),
            Image.open(io.BufferedReader(stream), formats=formats) as image,
        ):
            _require_size(*image.size)
            if least_side is not None:
                image.draft(None, (least_side, least_side))
            image.load()
            return upright_rgb(image)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except Image.UnidentifiedImageError:
        raise InputError("not readable as an image") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise InputError(f"the file is truncated or damaged ({error})") from error


def upright_rgb(image: Image.Image) -> Image.Image:
    """Give an image as a viewer shows it: turned by its EXIF orientation, and on white if transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        grey = _to_bytes(values, white_level(values) if image.mode == "F" else 65535)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey).convert("RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def image_from_array(array: Any, white: float | None = None) -> Image.Image:
    """Turn an array or a Pillow image into upright RGB.

    An array is (height, width), (height, width, channels) or (channels, height, width).
    """
    if isinstance(array, Image.Image):
        _require_size(*array.size)
        return upright_rgb(array)
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    values = np.asarray(array)
    if values.ndim == 3 and values.shape[2] > 4 >= values.shape[0]:
        values = values.transpose(1, 2, 0)
    if values.ndim not in (2, 3) or 0 in values.shape or (values.ndim == 3 and values.shape[2] > 4):
        raise InputError(
            f"expected the shape (height, width) or (height, width, 1 to 4 channels), got {values.shape}"
        )
    _require_size(values.shape[1], values.shape[0])
    values = _to_bytes(values, white or white_level(values))
    return upright_rgb(Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values))


def white_level(values: np.ndarray) -> float:
    """Find the value of white: from the type for 8 and 16 bits, and else 1 or 255, whichever fits."""
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return np.iinfo(values.dtype).max
    if values.dtype.kind not in "fiub":
        raise InputError(f"expected numbers, got {values.dtype}")
    low, high = float(values.min()), float(values.max())
    # Resizing and rounding overshoot a little.
    for white in (1, 255):
        if low >= -0.02 * white and high <= 1.02 * white and low > -1:
            return white
    found = f"run from {low:g} to {high:g}" if math.isfinite(low + high) else "are not all finite"
    raise InputError(f"its values {found}; scale them to 0..1, or convert them to uint8 or uint16")


def fit_short_side(image: Image.Image, side: int) -> np.ndarray:
    """Resize an image to uint8 (height, width, 3) whose short side is `side`."""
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


def _to_bytes(values: np.ndarray, white: float) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    return np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)


def _require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"it has {width:,} x {height:,} pixels, more than the limit of {MAX_PIXELS:,}; scale it down"
        )
