"""The arrays of .npy and .npz files, by name and split."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from cpc.data.items import Item
from encoders.io.arrays import array_shapes, read_arrays
from encoders.io.names import column_name
from encoders.kinds import SPLIT_NAMES, Split, split_in

LABEL_NAMES = frozenset({"y", "label", "labels", "target", "targets"})
OPEN_FILES = 4


@dataclass(frozen=True)
class Array:
    """Holds one array, with the file and the split that it belongs to."""

    file: Item
    key: str
    name: str
    """The key without its split: `x` for `x_train`."""
    split: Split
    shape: tuple[int, ...]
    read: Callable[[Path], dict[str, np.ndarray]]

    @property
    def values(self) -> np.ndarray:
        """These are read when they are asked for, because each mapped file would stay open."""
        return self.read(self.file.path)[self.key]

    @property
    def home(self) -> tuple[Path, Split]:
        """Arrays that agree in this belong together."""
        path = self.file.path
        return path if path.suffix.lower() == ".npz" else path.parent, self.split


def described_arrays(files: Sequence[Item]) -> list[Array]:
    """List all arrays of these files, and find their splits from their names."""
    read = lru_cache(OPEN_FILES)(read_arrays)

    def shapes(path: Path) -> dict[str, tuple[int, ...]]:
        stated = array_shapes(path) if path.suffix.lower() == ".npz" else {}
        return stated or {key: values.shape for key, values in read(path).items()}

    return [
        Array(file, key, *_name_and_split(file, key), shape, read)
        for file in files
        for key, shape in shapes(file.path).items()
    ]


def _name_and_split(file: Item, key: str) -> tuple[str, Split]:
    words = re.split(r"[\W_]+", key.casefold())
    split = split_in(key) or split_in(file.path.stem) or file.split
    name = column_name("_".join(word for word in words if word not in SPLIT_NAMES))
    return name, split


def is_one_hot(cells: np.ndarray) -> bool:
    """Say whether each row of a table marks one class with a 1, and the others with 0."""
    return cells.dtype.kind in "fiub" and bool(np.isin(cells, (0, 1)).all() and (cells.sum(1) == 1).all())
