"""One row of a data set, however it was listed."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from encoders.io.files import File
from encoders.kinds import Split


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


def distinct_files(items: Iterable[Item]) -> list[File]:
    """List the items' files, sorted folder by folder, and within a shard as they lie there."""

    def order(file: File) -> str:
        if isinstance(file, str | Path):
            return os.fspath(file).replace(os.sep, "\0")
        return order(file.container) + "".join(f"\0{number + 1:016}" for number in file.position)

    return sorted({item.file: None for item in items}, key=order)
