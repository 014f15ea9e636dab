"""Decode images: pictures by Pillow, and by tifffile what Pillow would cut to 8 bits or to four bands."""

import io
import math
from contextlib import suppress
from typing import IO, Any, NamedTuple, cast

import numpy as np
import torch
from PIL import ExifTags, Image

from encoders.errors import InputError
from encoders.io.files import File, open_binary, read_at
from encoders.spec import MAX_BANDS

# Just under the size at which Pillow starts to warn.
MAX_PIXELS = 89_000_000
# Pillow reads more, such as EPS, for which it would run another program.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
TIFF_MARKS, PNG_MARK = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), b"\x89PNG"
# Pillow refuses a PNG file in which these unpack to over a megabyte, and we read none of them.
PNG_METADATA = (b"iCCP", b"iTXt", b"tEXt", b"zTXt")
GDAL_NODATA, PREMULTIPLIED = 42113, 1
_TURNS = dict(enumerate((0, 3, 1, 5, 4, 6, 2), 2))


class Bands(NamedTuple):
    """Holds an upright image as the numbers that were stored."""

    values: np.ndarray
    """(height, width, bands)."""
    white: float | None = None
    """The value of white, where its depth or the rest of its array tells. NaN is an array of measurements."""
    states_alpha: bool = False
    is_file: bool = False
    no_data: float | None = None
    states_rgb: bool = False


Opened = Image.Image | Bands


def open_image(file: File, least_side: int | None = None) -> Opened:
    """Decode a file, and turn it upright.

    With `least_side`, a JPEG is decoded at the smallest of its built-in scales that keeps that much.
    """
    try:
        with open_binary(file) as (stream, _):
            start = read_at(stream, 0, 26)
            if start[:4] in TIFF_MARKS and (bands := _read_tiff(stream)):
                return bands
            stream.seek(0)
            if start[:4] != PNG_MARK:
                return _read_picture(io.BufferedReader(cast(io.RawIOBase, stream)), least_side)
            content = _without_metadata(stream.read())
        is_deep_colour = start[24:25] == b"\x10" and start[25:] != b"\0"
        return _read_deep_png(content) if is_deep_colour else _read_picture(io.BytesIO(content), None)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except Image.UnidentifiedImageError:
        raise InputError("not readable as an image") from None
    except Exception as error:  # The decoders raise many types on damaged files.
        raise InputError(f"the file is truncated or damaged ({error})") from error


def open_array(array: Any, white: float | None = None) -> Opened:
    """Take a Pillow image, or an array of two axes, or of three with the bands first or last."""
    if isinstance(array, Image.Image):
        _require_size(*array.size)
        return _upright(array)
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    values = np.asarray(array)
    if values.ndim not in (2, 3) or 0 in values.shape:
        raise InputError(f"expected the shape (height, width) or (height, width, bands), got {values.shape}")
    if values.dtype.kind not in "fiub":
        raise InputError(f"expected numbers, got {values.dtype}")
    values = _bands_last(values)
    _require_size(values.shape[1], values.shape[0], values.shape[2])
    return Bands(values, white)


def _bands_last(values: np.ndarray) -> np.ndarray:
    """They are first if there are few, or if the other two axes are a square."""
    if values.ndim == 2:
        return values[..., None]
    first, middle, last = values.shape
    are_first = last > 4 and first != middle and (first <= 4 or middle == last or first < min(middle, last))
    return values.transpose(1, 2, 0) if are_first or last > 4 >= first else values


def _read_picture(stream: IO[bytes], least_side: int | None) -> Image.Image:
    Image.init()
    with Image.open(stream, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
        _require_size(*image.size)
        if least_side is not None:
            image.draft(None, (least_side, least_side))
        image.load()
        return _upright(image)


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # A TIFF is turned as it loads.
    turn = None
    with suppress(Exception):  # Pillow raises many types on odd EXIF, which is no fault of the pixels.
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    turned = image.copy() if turn is None else image.transpose(Image.Transpose(turn))
    turned.info = {name: value for name, value in image.info.items() if name == "transparency"}
    return turned


def _without_metadata(png: bytes) -> bytes:
    kept, start = [png[:8]], 8
    while start < len(png):
        stop = start + 12 + int.from_bytes(png[start : start + 4], "big")
        kept += [] if png[start + 4 : start + 8] in PNG_METADATA else [png[start:stop]]
        start = stop
    return b"".join(kept)


def _read_deep_png(content: bytes) -> Bands:
    import imagecodecs

    _require_size(*(int.from_bytes(content[at : at + 4], "big") for at in (16, 20)))
    values = imagecodecs.png_decode(content)
    return Bands(values, 65_535, values.shape[2] in (2, 4), is_file=True)


def _read_tiff(stream: IO[bytes]) -> Bands | None:
    """None leaves a picture to Pillow, which knows palettes and the spaces of colour."""
    import tifffile

    stream.seek(0)
    with tifffile.TiffFile(stream, name="image") as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        # Bands may be a pixel's samples, or pages. Of pages in depth or time, the first is read.
        in_pages = "C" in series.axes or (series.axes.startswith("Q") and series.ndim == 3)
        is_shallow = page.bitspersample <= 8 and page.sampleformat == 1 and not in_pages
        is_plain = page.samplesperpixel in (1, 3) and not page.extrasamples
        is_picture = is_shallow and (is_plain or tuple(page.extrasamples) == (PREMULTIPLIED,))
        if is_picture or page.photometric not in (0, 1, 2):
            return None
        if in_pages:
            _require_size(1, 1, numbers=math.prod(series.shape))
            kept = [axis for axis in series.axes if axis in "CSYX" or series.axes == "QYX"]
            values = series.asarray()[tuple(slice(None) if axis in kept else 0 for axis in series.axes)]
        else:
            _require_size(page.imagewidth, page.imagelength, page.samplesperpixel)
            kept = [axis for axis in page.axes if axis in "SYX"]
            values = page.asarray()[tuple(slice(None) if axis in kept else 0 for axis in page.axes)]
        if values.dtype.kind not in "fiub":
            raise InputError(f"its pixels are {values.dtype}, not real numbers")
        if "Q" in kept:
            values = _bands_last(values)
        else:
            values = np.moveaxis(values, (kept.index("Y"), kept.index("X")), (0, 1))
            values = values.reshape(*values.shape[:2], -1)
        _require_size(values.shape[1], values.shape[0], values.shape[2])
        no_data = page.tags.valueof(GDAL_NODATA)
        return Bands(
            _turned(values, page.tags.valueof("Orientation", 1)),
            2**page.bitspersample - 1 if values.dtype.kind == "u" and values.itemsize <= 2 else None,
            tuple(page.extrasamples) in ((1,), (2,)) and not in_pages,
            True,
            None if no_data is None else float(no_data),
            page.photometric == 2 and not in_pages,
        )


def _turned(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _require_size(width: int, height: int, bands: int = 1, numbers: int = 0) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"it has {width:,} x {height:,} pixels, more than the limit of {MAX_PIXELS:,}; scale it down"
        )
    if bands > MAX_BANDS:
        raise InputError(f"it has {bands:,} bands, more than the limit of {MAX_BANDS}; choose some of them")
    if max(numbers, width * height * bands) > 4 * MAX_PIXELS:
        raise InputError(f"it holds more than the limit of {4 * MAX_PIXELS:,} numbers; cut it into tiles")
