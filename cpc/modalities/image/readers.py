"""Images at a model's size: decoded on demand by threads, or once into a memory-mapped cache."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from cpc.data.cache_files import (
    built_once,
    cache_folder,
    cache_name,
    require_mostly_good,
    require_space,
    worker_count,
)
from cpc.data.corpus import dataset_content
from cpc.data.items import Item
from cpc.runtime.console import track
from encoders.errors import InputError
from encoders.io.arrays import read_arrays
from encoders.io.image import fit_short_side, image_from_array, read_image, white_level

LAYOUT_VERSION = 1
BUILD_BATCH = 256
# A typical photograph's long side, relative to its short one.
TYPICAL_ASPECT = 4 / 3


def cache_bytes(images: int, side: int) -> int:
    """Estimate the size of a cache of photographs with this short side."""
    return round(images * 3 * side**2 * TYPICAL_ASPECT)


class ImageOpener:
    """Opens an item, whether it is a file, a row of an array, or an item of a torch Dataset."""

    def __init__(self, items: Sequence[Item], dataset: Any = None) -> None:
        self.items, self.dataset = items, dataset
        self._arrays: dict[tuple[Path, str], tuple[np.ndarray, float]] = {}
        wanted = {(item.path, item.array) for item in items if item.array is not None}
        for path in sorted({path for path, _ in wanted}):
            for key, values in read_arrays(path).items():
                if (path, key) in wanted:
                    self._arrays[path, key] = values, _white_of_all(values, f"{path}: {key}")

    def open(self, index: int, least_side: int | None = None) -> Image.Image:
        """Open an item as upright RGB. A JPEG may be decoded smaller, down to `least_side`."""
        item = self.items[index]
        if self.dataset is not None:
            return image_from_array(dataset_content(self.dataset, index))
        if item.array is None:
            return read_image(item.path, least_side)
        values, white = self._arrays[item.path, item.array]
        return image_from_array(values[item.row], white)


def _white_of_all(values: np.ndarray, name: str) -> float:
    """One scale for the whole array, so that a dark image is not mistaken for one in 0..1."""
    try:
        scanned = values.dtype.kind in "fi" or values.dtype.itemsize > 2
        extremes = [np.fmin.reduce(values, None), np.fmax.reduce(values, None)] if scanned else [0]
        return white_level(np.array(extremes, values.dtype))
    except (InputError, TypeError) as error:
        raise InputError(f"Cannot read the images in {name}: {error}.") from None


class ImageDecoder:
    """Threads suffice as workers, because Pillow decodes and resizes without holding the interpreter."""

    def __init__(self, opener: ImageOpener, side: int) -> None:
        self.opener, self.side = opener, side
        self.problems: dict[int, str] = {}
        """Why an image could not be read, for those tried so far."""

    def read(self, indices: Sequence[int]) -> list[np.ndarray | None]:
        """Decode each as uint8 (height, width, 3) with the short side `side`, or give None if it is bad."""
        # A user's Dataset need not be safe to share between threads.
        workers = 1 if self.opener.dataset is not None else worker_count()
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(self._decode, indices))

    def _decode(self, index: int) -> np.ndarray | None:
        try:
            return fit_short_side(self.opener.open(index, self.side), self.side)
        except InputError as error:
            self.problems[index] = f"{self.opener.items[index].name}: {error.with_flags}"
            return None


class ImageCache:
    """Reads like the decoder that it was built with. A file that changes gets a new cache."""

    def __init__(self, decoder: ImageDecoder, folder: Path | None) -> None:
        items, self.side = decoder.opener.items, decoder.side
        rows = [[item.array, item.row] for item in items if item.array is not None]
        name = cache_name(["images", LAYOUT_VERSION, decoder.side, rows], (item.path for item in items))
        pixels = cache_folder(folder) / f"{name}.uint8"
        entries: list[Entry] = built_once(
            pixels, partial(_build, decoder, pixels.parent), lambda rows: sum(3 * h * w for h, w, _ in rows)
        )
        self.shapes = np.array([(height, width, 3) for height, width, _ in entries])
        self.edges = np.cumsum([0, *self.shapes.prod(1)])
        self.pixels = np.asarray(np.memmap(pixels, np.uint8, "r"))
        self.problems = {index: text for index, (height, _, text) in enumerate(entries) if not height}
        self.digests = [text for *_, text in entries]

    def read(self, indices: Sequence[int]) -> list[np.ndarray | None]:
        """Give each as uint8 (height, width, 3), or None if it is bad."""
        return [
            None
            if i in self.problems
            else self.pixels[self.edges[i] : self.edges[i + 1]].reshape(self.shapes[i])
            for i in indices
        ]


Entry = tuple[int, int, str]
"""Height, width and a digest of the pixels; or 0, 0 and why the image could not be read."""


def _build(decoder: ImageDecoder, folder: Path, output: IO[bytes]) -> list[Entry]:
    count, entries = len(decoder.opener.items), list[Entry]()
    require_space(folder, cache_bytes(count, decoder.side), "The cache", ", or give --cache off")
    starts = range(0, count, BUILD_BATCH)
    for start in track(starts, "Decoding", len(starts)):
        for image in decoder.read(range(start, min(start + BUILD_BATCH, count))):
            if image is None:
                entries.append((0, 0, decoder.problems[len(entries)]))
            else:
                output.write(content := image.tobytes())
                entries.append((image.shape[0], image.shape[1], hashlib.sha256(content).hexdigest()[:16]))
        require_mostly_good(sorted(decoder.problems.values()), count, "image")
    return entries
