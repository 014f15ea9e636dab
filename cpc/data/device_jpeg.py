"""JPEG files, decoded by a CUDA device. The host only reads their bytes and headers."""

import io
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image
from torch import Tensor

from encoders.io.files import File, open_binary
from encoders.io.image import short_side_box

# A batch is on the device at its full size for a moment, and Pillow can skip most of a larger file.
MOST_PIXELS = 1 << 21
END_OF_IMAGE = b"\xff\xd9"


class Jpeg(NamedTuple):
    """Holds a file's bytes, and the square that is wanted of it."""

    content: bytes
    top: int
    left: int
    side: int
    """Of the square that is wanted, in the file's own pixels."""


def read_jpeg(file: File, side: int, place: float) -> Jpeg | None:
    """Choose the square at `place` along the image.

    None leaves the file to Pillow, which also names any fault.
    """
    try:
        with open_binary(file) as (stream, _):
            content = stream.read()
        with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
            is_plain = image.mode == "RGB" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            if not is_plain or "progressive" in image.info or image.width * image.height > MOST_PIXELS:
                return None
    except Exception:  # Pillow's readers raise many types on damaged files.
        return None
    if not content.endswith(END_OF_IMAGE):  # The device would fill in what is cut off.
        return None
    size, box = short_side_box(image.size, side)
    short = min(image.size)
    left, top = (
        min(round(edge + int(place * (length - side + 1)) * short / side), whole - short)
        for edge, length, whole in zip(box, size, image.size, strict=False)
    )
    return Jpeg(content, top, left, short)


def decode_squares(jpegs: Sequence[Jpeg], squares: Sequence[Tensor]) -> None:
    """Decode into `squares`, each uint8 (side, side, 3).

    It raises a RuntimeError where the device or torchvision cannot.
    """
    import torchvision.io

    if not hasattr(torchvision.io, "decode_jpeg"):
        raise RuntimeError("this torchvision has no decoder")
    device = squares[0].device
    if device.type == "cuda":
        # The decoder writes on a stream of its own, to memory that this one may still be reading.
        torch.cuda.current_stream().synchronize()
    contents = [torch.from_numpy(np.frombuffer(each.content, np.uint8).copy()) for each in jpegs]
    with warnings.catch_warnings(action="ignore"):  # torchvision 0.29 deprecates it.
        images = torchvision.io.decode_jpeg(contents, torchvision.io.ImageReadMode.RGB, device)
    resized = [
        F.interpolate(
            image[None, :, top : top + side, left : left + side].float(),
            squares[0].shape[:2],
            mode="bilinear",
            antialias=True,
        )
        for image, (_, top, left, side) in zip(images, jpegs, strict=True)
    ]
    pixels = (
        torch.cat(resized).round_().permute(0, 2, 3, 1).to(torch.uint8, memory_format=torch.contiguous_format)
    )
    torch._foreach_copy_(list(squares), pixels.unbind())
