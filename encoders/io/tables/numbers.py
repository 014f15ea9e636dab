"""The numbers in a table's cells."""

from contextlib import suppress
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow

from encoders.errors import InputError
from encoders.io.tables.sheet import MISSING, Sheet

SURVEYED_ROWS = 2000
# With fewer numbers than this, a column is text. With more, its other cells are mistakes.
MOSTLY = 0.9
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
# Not raw strings: some versions of pandas hand a pattern to Arrow, which knows no escapes for characters.
_ONLY_IF_DECIMAL = {
    "comma": "[-+]?(?:\\d*,\\d+(?:[eE][-+]?\\d+)?|\\d{1,3}(?:[. '\u00a0\u202f]\\d{3})+,\\d+)",
    "point": "[-+]?(?:\\d*\\.\\d+(?:[eE][-+]?\\d+)?|\\d{1,3}(?:[, '\u00a0\u202f]\\d{3})+\\.\\d+)",
}


class Numbers:
    """Reads a table's columns as numbers, with whichever decimal mark it uses."""

    def __init__(self, sheet: Sheet, decimal: str | None) -> None:
        self._sheet, self._decimal = sheet, decimal
        self._survey = sheet.cells.iloc[:: -(-len(sheet.cells) // SURVEYED_ROWS)]
        # Guessing the columns' roles asks about each many times.
        self._filled, self._parsed = dict[str, bool](), dict[str, np.ndarray]()

    def fill(self, column: str) -> bool:
        """Say whether a column is one of numbers."""
        if column not in self._filled:
            self._filled[column] = self._holds_numbers(column)
        return self._filled[column]

    def _holds_numbers(self, column: str) -> bool:
        if self._sheet.is_typed(column):
            return self._survey[column].dtype.kind in "fiu"
        cells = self._survey[column][~self._survey[column].str.lower().isin(MISSING)]
        shaped = cells.str.fullmatch("[-+\u2212]?[.,]?\\d[\\d.,' \u00a0\u202f]*(?:[eE][-+]?\\d+)?")
        is_date = cells.str.fullmatch(r"\d{1,2}\.\d{1,2}\.\d{2,4}.*")
        return bool(len(cells) and (shaped & ~is_date).mean() >= MOSTLY)

    def of(self, column: str) -> np.ndarray:
        """Read a column as float64, with NaN for what is missing or infinite."""
        if self._sheet.is_typed(column):
            values = self._sheet.cells[column].to_numpy(np.float64, na_value=np.nan)
        elif column in self._parsed:
            values = self._parsed[column]
        else:
            values = self._parsed[column] = self._parse(column)
        return np.where(np.isfinite(values), values, np.nan)

    @property
    def decimal(self) -> Literal["point", "comma"]:
        """This is the table's decimal mark."""
        return "comma" if self._comma_is_decimal else "point"

    def _parse(self, column: str) -> np.ndarray:
        cells, own = self._sheet.cells[column], _votes(self._survey[column])
        # Some loggers write one column with a point among others with a comma.
        has_comma = bool(own["comma"]) if bool(own["comma"]) != bool(own["point"]) else self._comma_is_decimal
        grouping = "." if has_comma else ","
        # Most columns are plain numbers, which need none of the slow patterns below.
        if not cells.str.contains(grouping, regex=False).any():
            plain = cells.str.replace(",", ".") if has_comma else cells
            with suppress(pyarrow.ArrowInvalid):
                return pyarrow.array(plain.mask(plain == "")).cast("float64").to_numpy(zero_copy_only=False)
        plain, lower = cells.str.replace("\u2212", "-"), cells.str.lower()
        plain = plain.str.replace(f"[{grouping}' \u00a0\u202f](\\d{{3}})\\b", r"\1", regex=True)
        plain = plain.str.replace(",", ".").mask(lower == "true", "1").mask(lower == "false", "0")
        is_number = plain.str.fullmatch(_NUMBER)
        if len(wrong := np.flatnonzero(~is_number & ~lower.isin(MISSING))):
            raise InputError(
                f"{self._sheet.where(wrong[0])}: {column} is {cells.iloc[wrong[0]][:40]!r}, not a number. "
                f"Empty the cell, or leave the column out with --label-columns {column}."
            )
        return plain.where(is_number, "nan").astype(np.float64).to_numpy()

    @cached_property
    def _comma_is_decimal(self) -> bool:
        if self._decimal is not None:
            return self._decimal == "comma"
        columns = [
            self._survey[name]
            for name in self._survey.columns
            if not self._sheet.is_typed(name) and self.fill(name)
        ]
        cells = pd.concat([*columns, pd.Series([""], dtype=str)])
        votes, with_comma = _votes(cells), cells[cells.str.fullmatch(_EITHER) & cells.str.contains(",")]
        if any(votes.values()) or with_comma.empty:
            return votes["comma"] > votes["point"]
        if self._sheet.separator == ";":
            return True
        raise InputError(
            f"In {self._sheet.name}, the comma of {with_comma.iloc[0]} may mark decimals or thousands. Give "
            "--decimal comma or --decimal point."
        )


def _votes(cells: "pd.Series[str]") -> dict[str, int]:
    """How many cells can be read only with each decimal mark."""
    cells = cells[~cells.str.fullmatch(_EITHER)]
    return {mark: int(cells.str.fullmatch(pattern).sum()) for mark, pattern in _ONLY_IF_DECIMAL.items()}
