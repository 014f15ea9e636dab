"""The rows of a data set, however it was listed."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from cpc.data.compact import OnDemand, Picked, ints, ranked
from encoders.errors import InputError
from encoders.io.files import File, Packed
from encoders.kinds import SPLIT_NAMES, Split


@dataclass(frozen=True, slots=True)
class Item:
    """This is a file, the stretch of it from `start` to `end` seconds, or one row of an array in it."""

    file: File
    """A Path is kept as text, which takes a third of the memory."""
    split: Split = "train"
    start: float | None = None
    end: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    array: str | None = None
    row: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.file, Path):
            object.__setattr__(self, "file", os.fspath(self.file))

    @property
    def path(self) -> Path:
        """For a file within another, this runs on through the other's path."""
        return Path(self.file)

    @property
    def own_group(self) -> str:
        """Sorts as the rows do."""
        return self.name if self.array is None else f"{os.fspath(self.file)}:{self.array}:{self.row:012}"

    @property
    def name(self) -> str:
        """This names it in messages and results."""
        path = os.fspath(self.file)
        return path if self.array is None else f"{path}:{self.array}[{self.row}]"

    @property
    def plain_name(self) -> str:
        """This names it for a reader, without its folders. The parts between a table's gaps share one."""
        name = Path(os.fspath(self.file)).name
        if self.array is None or self.array == "part":
            return name
        if part := re.fullmatch(r"(.+)-\d+-part", self.array):
            return f"{name}, {part[1]}"
        number = f"no. {self.row + 1:,}" if self.row or not self.array else ""
        return ", ".join(filter(None, [name, self.array, number]))


class Items(OnDemand[Item]):
    """Holds items as their files, and for each the number of a model item that has its other fields.

    The files of a folder share one model item.
    """

    def __init__(self, files: Sequence[File], models: Sequence[Item], numbers: np.ndarray) -> None:
        self.files, self.models, self._numbers = files, models, numbers

    @classmethod
    def of(cls, items: Sequence[Item]) -> "Items":
        """Put any items into this form."""
        if isinstance(items, Items):
            return items
        return cls([item.file for item in items], items, np.arange(len(items)))

    def picked(self, numbers: np.ndarray) -> "Items":
        """Keep those with these numbers. `models` may then hold some that no item follows."""
        return Items(Picked(self.files, numbers), self.models, self._numbers[numbers])

    def each(self, field: Callable[[Item], object], dtype: DTypeLike) -> np.ndarray:
        """Give something of each item that does not depend on its file."""
        return np.fromiter(map(field, self.models), dtype, len(self.models))[self._numbers]

    @property
    def names(self) -> Sequence[str]:
        """See `Item.name`."""
        return self._paths or [item.name for item in self]

    @property
    def own_groups(self) -> Sequence[str]:
        """See `Item.own_group`."""
        return self._paths or [item.own_group for item in self]

    @property
    def _paths(self) -> Sequence[str] | None:
        are_files = all(isinstance(each.file, str) and each.array is None for each in self.models)
        return cast(Sequence[str], self.files) if are_files else None

    @cached_property
    def distinct(self) -> tuple[Sequence[File], np.ndarray]:
        """These are the distinct files, and each item's place among them.

        They are sorted folder by folder, and within a shard as they lie there.
        """
        firsts, places = ranked(map(_order, self.files))
        return Picked(self.files, firsts), places

    def __len__(self) -> int:
        return len(self._numbers)

    def make(self, number: int) -> Item:
        return _with_file(self.models[self._numbers[number]], self.files[number])

    def __iter__(self) -> Iterator[Item]:
        return map(_with_file, map(self.models.__getitem__, ints(self._numbers)), self.files)


def _with_file(item: Item, file: File) -> Item:
    if item.file is file:
        return item
    return Item(file, item.split, item.start, item.end, item.columns, item.array, item.row)


def _order(file: File) -> str:
    if not isinstance(file, Packed):
        return os.fspath(file).replace(os.sep, "\0")
    return _order(file.container) + "".join(f"\0{number + 1:016}" for number in file.position)


def typed_split(cell: str, where: Callable[[], object], otherwise: Split = "train") -> Split:
    """Read a cell of the column `split`. `where` names its place in a refusal."""
    if cell and cell.lower() not in SPLIT_NAMES:
        raise InputError(f"{where()}: split is {cell!r}; use train, val or test.")
    return SPLIT_NAMES.get(cell.lower(), otherwise)
