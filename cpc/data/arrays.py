"""The arrays of .npy and .npz files, by name and split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cpc.data.items import Item
from encoders.io.arrays import read_arrays
from encoders.io.text import column_name
from encoders.kinds import SPLIT_NAMES, Split, split_in

LABEL_NAMES = frozenset({"y", "label", "labels", "target", "targets"})


@dataclass(frozen=True)
class Array:
    """Holds one array, with the file and the split that it belongs to."""

    file: Item
    key: str
    name: str
    """The key without its split: `x` for `x_train`."""
    split: Split
    values: np.ndarray

    @property
    def home(self) -> tuple[Path, Split]:
        """Arrays that agree in this belong together."""
        path = self.file.path
        return path if path.suffix.lower() == ".npz" else path.parent, self.split


def described_arrays(files: Sequence[Item]) -> list[Array]:
    """Read all arrays of these files, and find their splits from their names."""
    return [_describe(file, *named) for file in files for named in read_arrays(file.path).items()]


def _describe(file: Item, key: str, values: np.ndarray) -> Array:
    words = re.split(r"[\W_]+", key.casefold())
    split = split_in(key) or split_in(file.path.stem) or file.split
    name = column_name("_".join(word for word in words if word not in SPLIT_NAMES))
    return Array(file, key, name, split, values)
