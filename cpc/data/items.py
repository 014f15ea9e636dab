"""One row of a data set, however it was listed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from encoders.kinds import Split


@dataclass(frozen=True, slots=True)
class Item:
    """This is a file, the stretch of it from `start` to `end` seconds, or one row of an array in it."""

    path: Path
    split: Split = "train"
    start: float | None = None
    end: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    array: str | None = None
    row: int = 0

    @property
    def own_group(self) -> str:
        """Sorts as the rows do."""
        return self.name if self.array is None else f"{self.path}:{self.array}:{self.row:012}"

    @property
    def name(self) -> str:
        """This names it in messages and results."""
        return os.fspath(self.path) if self.array is None else f"{self.path}:{self.array}[{self.row}]"
