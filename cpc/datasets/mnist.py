"""Write MNIST as PNG files with a manifest."""

import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import EXTRACT_AGAIN, find_or_download, name_labels, require
from cpc.datasets.writing import png_rows
from encoders.errors import InputError

# No wildcards: Fashion-MNIST and its kin use the same file names, and often lie in the next folder.
PLACES = ("raw", "mnist", "MNIST", "MNIST/raw")


def _fetch(folder: Path) -> None:
    from torchvision.datasets import MNIST

    MNIST(folder, download=True)


def _find_idx(folder: Path, name: str, dims: int) -> Path:
    # Some archivers turn the dash before idx into a dot.
    paths = [folder / f"{name}{mark}idx{dims}-ubyte{suffix}" for suffix in ("", ".gz") for mark in "-."]
    return require(next((path for path in paths if path.is_file()), paths[0]))


def _read_idx(path: Path, dims: int) -> np.ndarray:
    """An IDX file of bytes: a magic number and the sizes, all big-endian, then the values."""
    content = path.read_bytes()
    try:
        # Browsers may unpack a download and keep its name, so the content decides.
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
        magic, *shape = struct.unpack_from(f">{1 + dims}I", content)
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error):
        magic, shape = 0, []
    header = 4 * (1 + dims)
    if magic != 0x800 + dims or len(content) != header + math.prod(shape):
        raise InputError(f"{path} is truncated, or not an IDX file. {EXTRACT_AGAIN}")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def _read_split(folder: Path, prefix: str) -> tuple[np.ndarray, list[str]]:
    images = _read_idx(_find_idx(folder, f"{prefix}-images", 3), 3)
    source = _find_idx(folder, f"{prefix}-labels", 1)
    return images, name_labels(source, _read_idx(source, 1), "0123456789", len(images))


def _list_rows(options: DownloadOptions) -> Iterator[Row]:
    folder = find_or_download(options, PLACES, "train-images*", _fetch)
    splits = {"train": _read_split(folder, "train"), "test": _read_split(folder, "t10k")}
    for split, (images, labels) in splits.items():
        yield from png_rows(options, f"mnist-png/{split}", split, images, labels)


DATA_SET = DataSet(DownloadOptions, _list_rows, {"train": 60_000, "test": 10_000})
