"""The images in .npy and .npz files."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence

from cpc.data.arrays import LABEL_NAMES, Array, described_arrays, is_one_hot
from cpc.data.items import Item
from encoders.errors import InputError
from encoders.io.arrays import as_text
from encoders.io.names import as_label
from encoders.messages import some
from encoders.spec import MAX_BANDS

log = logging.getLogger(__name__)

IMAGE_NAMES = frozenset({"x", "image", "images", "img", "imgs", "data"})


def array_items(files: Sequence[Item]) -> list[Item]:
    """Make an item for each image in these files."""
    arrays = described_arrays(files)
    tables = defaultdict(list)
    for array in arrays:
        if array.shape:
            tables[array.home, array.shape[0]].append(array)
    items = [item for table in tables.values() for item in _rows(table)]
    if not items:
        raise InputError(
            f"Found no images in {some(file.path for file in files)}, only "
            f"{some(f'{array.key} {array.shape}' for array in arrays)}. Save them with the shape "
            "(count, height, width) or (count, height, width, channels)."
        )
    return items


def _holds_images(shape: tuple[int, ...]) -> bool:
    # Three axes with at most four on the last are one colour image, not many grey ones.
    if len(shape) == 3:
        return min(shape[1:]) > 4
    return len(shape) == 4 and min(shape[1], shape[3]) <= MAX_BANDS and 0 not in shape


def _cells(array: Array) -> list[str]:
    """There are none if the array is no column."""
    if math.prod(array.shape[1:]) == 1:
        return [as_label(as_text(value)) for value in array.values.flat]
    if array.name in LABEL_NAMES and len(array.shape) == 2 and is_one_hot(array.values):
        return [str(number) for number in array.values.argmax(1)]
    return []


def _rows(table: list[Array]) -> list[Item]:
    candidates = [array for array in table if _holds_images(array.shape)]
    images = [array for array in candidates if array.name in IMAGE_NAMES] or candidates
    if others := [array.key for array in candidates if all(array is not image for image in images)]:
        log.warning("Read the images in %s, and ignored %s.", images[0].key, some(others))
    # With several sets of images, there is no telling which of them a column belongs to.
    described = table if len(images) == 1 else []
    columns = {
        "label" if array.name in LABEL_NAMES else array.name: cells
        for array in described
        if (cells := _cells(array))
    }
    return [
        Item(
            array.file.path,
            array.split,
            columns={**array.file.columns, **{name: cells[row] for name, cells in columns.items()}},
            array=array.key,
            row=row,
        )
        for array in images
        for row in range(array.shape[0])
    ]
