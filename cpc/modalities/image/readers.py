"""Images at a model's size: decoded on demand by threads, or once into a memory-mapped cache."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cpc.data.cache import Made, Recipe, cached
from cpc.data.cache_files import require_space
from cpc.data.corpus import dataset_content
from cpc.data.items import Item, Items
from cpc.data.shards.members import surveyed
from cpc.runtime.cores import worker_count
from encoders.errors import InputError
from encoders.io.arrays import read_arrays
from encoders.io.image import model_pixels, white_of
from encoders.io.image_files import Opened, open_array, open_image
from encoders.spec import ImageSpec

LAYOUT_VERSION = 2
IMAGES_A_THREAD = 32
ENTRY = np.dtype([("height", "i4"), ("width", "i4"), ("digest", "S16"), ("is_blank", "?")])
# A typical photograph's long side, relative to its short one.
TYPICAL_ASPECT = 4 / 3


def pixel_type(spec: ImageSpec) -> np.dtype:
    """Give the type of the numbers that a model reads."""
    return np.dtype(np.float32 if spec.is_measured else np.uint8)


def cache_bytes(images: int, spec: ImageSpec) -> int:
    """Estimate the size of a cache of images that are shaped like photographs."""
    return round(images * spec.bands * pixel_type(spec).itemsize * spec.short_side**2 * TYPICAL_ASPECT)


class ImageOpener:
    """Opens an item, whether it is a file, a row of an array, or an item of a torch Dataset."""

    def __init__(self, items: Sequence[Item], dataset: Any = None) -> None:
        self.items, self.dataset = Items.of(items), dataset
        self._arrays: dict[tuple[Path, str], tuple[np.ndarray, float]] = {}
        """Each with one value of white, so that a dark image is not mistaken for one in 0..1."""
        wanted = {(item.path, item.array) for item in self.items.models if item.array is not None}
        for path in sorted({path for path, _ in wanted}):
            for key, values in read_arrays(path).items():
                if (path, key) in wanted:
                    self._arrays[path, key] = values, white_of(values)

    def surveyed(self, most: int) -> Sequence[int]:
        """Pick the numbers of at most so many items, for a survey."""
        return surveyed(len(self.items), self.items.files.__getitem__, most)

    def open(self, index: int, least_side: int | None = None) -> Opened:
        """Open an item. A JPEG may be decoded smaller, down to `least_side`."""
        item = self.items[index]
        if self.dataset is not None:
            return open_array(dataset_content(self.dataset, index))
        if item.array is None:
            return open_image(item.file, least_side)
        values, white = self._arrays[item.path, item.array]
        return open_array(values[item.row], white)


class ImageDecoder:
    """Threads suffice as workers, because Pillow decodes and resizes without holding the interpreter."""

    def __init__(self, opener: ImageOpener, side: int, spec: ImageSpec) -> None:
        self.opener, self.side, self.spec = opener, side, spec
        self.problems: dict[int, str] = {}
        """Why an image could not be read, for those tried so far."""

    def read(self, indices: Sequence[int]) -> list[np.ndarray | None]:
        """Decode each as (height, width, bands) with the short side `side`, or give None if it is bad."""
        # A user's Dataset need not be safe to share between threads.
        workers = 1 if self.opener.dataset is not None else worker_count()
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(self._decode, indices))

    def decode(self, index: int) -> np.ndarray:
        """Decode one image, or refuse it by name."""
        try:
            return model_pixels(self.opener.open(index, self.side), self.side, self.spec)
        except InputError as error:
            raise InputError(f"{self.opener.items[index].name}: {error.with_flags}") from None

    def _decode(self, index: int) -> np.ndarray | None:
        try:
            return self.decode(index)
        except InputError as error:
            self.problems[index] = error.with_flags
            return None


def is_blank(image: np.ndarray) -> bool:
    """Say whether all of an image has one colour."""
    return not (image != image[0, 0]).any()


class ImageCache:
    """Reads like the decoder that it was built with."""

    def __init__(self, decoder: ImageDecoder, folder: Path | None) -> None:
        items, self.side, self.spec = decoder.opener.items, decoder.side, decoder.spec
        form = [self.spec.bands, self.spec.is_measured, self.spec.is_deep]

        def make(index: int) -> Made:
            content = (image := decoder.decode(index)).tobytes()
            return (*image.shape[:2], hashlib.sha256(content).hexdigest()[:16], is_blank(image)), [content]

        def require_room(indices: list[int], own: Path) -> None:
            require_space(own, cache_bytes(len(indices), self.spec), "The cache", ", or give --cache off")

        holds, settings = f"images at {self.side} pixels", list[object]([LAYOUT_VERSION, self.side, form])
        recipe = Recipe("images", holds, settings, ENTRY, make, require_room, IMAGES_A_THREAD, "image", True)
        parts = items.each(
            lambda item: "" if item.array is None else f":{item.array}[{item.row}]", object
        ).tolist()
        self._cached = cached(recipe, items.files, folder, parts)
        self.entries, self.problems = self._cached.facts, self._cached.problems
        self.shapes = np.column_stack([self.entries["height"], self.entries["width"]]).astype(int)

    @cached_property
    def packed(self) -> tuple[list[np.ndarray], np.ndarray]:
        """These are the pixels for a device to hold, and where each image starts in them."""
        (pieces, starts), dtype = self._cached.packed(), pixel_type(self.spec)
        return [piece.view(dtype) for piece in pieces], starts // dtype.itemsize

    def read(self, indices: Sequence[int]) -> list[np.ndarray | None]:
        """Give each as (height, width, bands), or None if it is bad."""
        dtype = pixel_type(self.spec)
        return [
            None if i in self.problems else self._cached.bytes_of(i).view(dtype).reshape(*self.shapes[i], -1)
            for i in indices
        ]
