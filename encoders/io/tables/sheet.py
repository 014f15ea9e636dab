"""A table whose cells are as they were typed."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from encoders.errors import InputError, flag
from encoders.io.arrays import as_text
from encoders.io.names import as_label, column_name
from encoders.messages import some

MAX_COLUMNS = 1024
_SPELLINGS = r"- -- ? . na n/a n.a. #n/a #na <na> nan -nan nat null \n none nil missing #div/0! #value! #num!"
MISSING = frozenset(["", *_SPELLINGS.split(), "inf", "+inf", "-inf", "infinity", "-infinity"])


@dataclass(frozen=True)
class Sheet:
    """Holds a table's cells, with its name for messages."""

    name: str
    cells: pd.DataFrame
    """Text, or a typed file's own numbers and dates. The index counts lines, for messages."""
    separator: str = ""

    def where(self, row: int) -> str:
        """Name a row's place in the file."""
        return f"{self.name}, {'line' if self.separator else 'row'} {self.cells.index[row]}"

    def is_typed(self, column: str) -> bool:
        """Say whether the file itself gave a column numbers or dates."""
        return self.cells[column].dtype.kind in "fiubMm"

    def text(self, column: str) -> np.ndarray:
        """Give a column as text, which is empty where a cell is missing."""
        codes, values = pd.factorize(self.cells[column])
        return np.array([*map(as_text, values), ""], object)[codes]

    def labels(self, column: str) -> np.ndarray:
        """Give a column as `text` does, in the Unicode form in which labels are compared."""
        codes, values = pd.factorize(self.cells[column])
        return np.array([*(as_label(as_text(value)) for value in values), ""], object)[codes]

    def find(self, typed: str) -> str | None:
        """Find a column whatever its letter case and spacing, or give None."""
        wanted = column_name(typed)
        alike = (name for name in self.cells if str(name).replace("_", "") == wanted.replace("_", ""))
        return wanted if wanted in self.cells else next(map(str, alike), None)

    def require(self, typed: str, field: str) -> str:
        """Find the column that the setting `field` names, or refuse it."""
        if (found := self.find(typed)) is None:
            raise InputError(
                f"{flag(field)} {typed}: {self.name} has only the columns {some(self.cells, 20)}."
            )
        return found


def positional_names(count: int) -> tuple[str, ...]:
    """Name columns that have no header: column_1, column_2 and so on."""
    return tuple(f"column_{number}" for number in range(1, count + 1))


def as_sheet(frame: pd.DataFrame, name: str, rows_before: int = 0) -> Sheet:
    """Turn a DataFrame into a sheet. A named index, or one of times, becomes a column."""
    if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
        frame = frame.reset_index(allow_duplicates=True)
    require_few_columns(name, frame.shape[1])
    is_unnamed = list(frame.columns) == list(range(frame.shape[1]))
    names = positional_names(frame.shape[1]) if is_unnamed else column_names(map(str, frame.columns))
    frame = frame.set_axis(list(names), axis=1).set_axis(pd.RangeIndex(len(frame)) + rows_before + 1)
    for column in (column for column in names if frame[column].dtype.kind not in "fiubMm"):
        frame[column] = frame[column].astype(object).map(_cell)
    return with_rows(Sheet(name, frame))


def _cell(value: Any) -> str:
    if isinstance(value, dict) and isinstance(value.get("bytes"), bytes):
        return ""  # A file is neither text nor a label.
    if isinstance(value, list | tuple | np.ndarray):
        return " ".join(re.sub(r"[\s,;]+", "_", as_text(each)) for each in value)
    return "" if pd.isna(value) else as_text(value).strip()


def with_rows(sheet: Sheet) -> Sheet:
    """Give the sheet, or refuse it if it has no rows."""
    if sheet.cells.empty:
        raise InputError(f"{sheet.name} has no rows of data.")
    return sheet


def require_few_columns(name: object, count: int, limit: int = MAX_COLUMNS) -> None:
    """Refuse a table that has more columns than the limit."""
    if count > limit:
        other = ", or give --layout windows for a series in each row" * (limit == MAX_COLUMNS)
        raise InputError(
            f"{name} has {count:,} columns, and the limit is {limit:,}. Give each moment a row, and each "
            f"signal a column{other}."
        )


def column_names(header: Iterable[str]) -> list[str]:
    """Normalise a header. A repeated name is numbered as pandas does it: other, other.1."""
    names, repeats = dict[str, None](), Counter[str]()
    for index, typed in enumerate(header):
        name = plain = column_name(typed) or f"unnamed:_{index}"
        while name in names:
            repeats[plain] += 1
            name = f"{plain}.{repeats[plain]}"
        names[name] = None
    return list(names)
