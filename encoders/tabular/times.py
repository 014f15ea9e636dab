"""The times in a table's cells, as seconds."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from encoders.errors import InputError
from encoders.tabular.numbers import MOSTLY, Numbers
from encoders.tabular.reading import DateOrder, Reading
from encoders.tabular.sheet import MISSING, Sheet

UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "day": 86_400.0}
UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "\u03bcs", "micros", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), "ns"),
    **{"min": "min", "minutes": "min", "h": "h", "hours": "h", "days": "day"},
}
# Unix seconds from 1990 to 2100, and a spreadsheet's days from 1927 to 2064, of which 1970 is day 25,569.
UNIX_SECONDS, SPREADSHEET_DAYS, SPREADSHEET_1970 = (6.3e8, 4.1e9), (1e4, 6e4), 25_569
CLOCK = r"\d{1,2}:\d{2}(?::\d{2})?(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
_LOCAL = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{4}-\d{2}$|\d{8}T|\d{1,2}[./-]\d{1,2}[./-]\d{2,4}\b"
    rf"|(?:[a-z]+,? )?(?:\d{{1,2}}\.?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d))"
)


class Times(NamedTuple):
    origin: float
    """The earliest, in seconds: since 1970 for dates."""
    seconds: np.ndarray
    """Since the origin; NaN where a cell is empty."""
    settled: dict[str, Any]
    """The flags that read other rows of the table in the same way."""


def _mostly(sheet: Sheet, column: str, pattern: str) -> bool:
    cells = sheet.cells[column].iloc[:200]
    cells = cells[~cells.str.lower().isin(MISSING)]
    return bool(len(cells) and cells.str.match(pattern).mean() >= MOSTLY)


def holds_dates(sheet: Sheet, column: str) -> bool:
    return sheet.cells[column].dtype.kind in "Mm" if sheet.is_typed(column) else _mostly(sheet, column, _DATE)


def holds_clock_times(sheet: Sheet, column: str) -> bool:
    return not sheet.is_typed(column) and _mostly(sheet, column, f"{CLOCK}$")


def unix_unit(value: float) -> str | None:
    return next(
        (u for u in ("s", "ms", "us", "ns") if UNIX_SECONDS[0] < value * UNITS[u] < UNIX_SECONDS[1]), None
    )


def read_times(sheet: Sheet, numbers: Numbers, columns: tuple[str, ...], reading: Reading) -> Times:
    """From one column, or from one of dates and one of times of day."""
    cells, order = sheet.cells[columns[0]], reading.date_order
    if len(columns) == 1 and numbers.fill(columns[0]):
        values = numbers.of(columns[0])
        if not ("date" in columns[0] and 1e7 < np.nanmin(values) <= np.nanmax(values) < 3e7):
            return _from_numbers(values, columns[0], reading.time_unit)
        moments = pd.to_datetime(
            pd.Series(sheet.text(columns[0])), format="%Y%m%d", errors="coerce", utc=True
        )
    elif len(columns) == 1 and cells.dtype.kind in "Mm":
        moments = pd.to_datetime(cells if cells.dtype.kind == "M" else cells + pd.Timestamp(0), utc=True)
    else:
        day = "1970-01-01 " if holds_clock_times(sheet, columns[0]) else ""
        cells = cells.astype(str)
        text = day + (cells if len(columns) == 1 else cells + " " + sheet.cells[columns[1]])
        moments, order = _parse_dates(sheet, text, order)
        if len(wrong := np.flatnonzero(moments.isna().to_numpy() & ~cells.str.lower().isin(MISSING))):
            raise InputError(
                f"{sheet.where(wrong[0])}: {columns[0]} is {cells.iloc[wrong[0]][:40]!r}, not a time. Mend "
                "or remove the row, or choose another --time."
            )
    if moments.isna().all():
        raise InputError(
            f"The column {columns[0]} of {sheet.name} holds no times. Choose another --time, or none."
        )
    seconds = (moments - moments.min()) / pd.Timedelta(seconds=1)
    return Times(moments.min().timestamp(), seconds.to_numpy(np.float64).round(9), {"date_order": order})


def _from_numbers(values: np.ndarray, column: str, unit: str | None) -> Times:
    first, shift, digits = float(np.nanmin(values)), 0.0, 9
    named = next((UNIT_WORDS[word] for word in re.split(r"[\W_]+", column) if word in UNIT_WORDS), None)
    if SPREADSHEET_DAYS[0] < first < SPREADSHEET_DAYS[1]:
        if unit == "day" or (unit is None and "date" in column):
            unit, shift, digits = "day", SPREADSHEET_1970, 3
        elif not (unit or named) and _are_fractions_of_days(values[np.isfinite(values)]):
            raise InputError(
                f"{column} starts at {first:g}, which may be a spreadsheet's date or seconds. Give "
                "--time-unit day or --time-unit s."
            )
    scale = UNITS[unit := unit or named or unix_unit(first) or "s"]
    # Unix times in float64 are only good to a microsecond.
    digits = min(digits, 6) if abs(first * scale) > UNIX_SECONDS[0] else digits
    origin, seconds = round((first - shift) * scale, digits), ((values - first) * scale).round(digits)
    return Times(origin, seconds, {} if shift else {"time_unit": unit})


def _are_fractions_of_days(values: np.ndarray) -> bool:
    """As days they are whole seconds, and as seconds they are no whole milliseconds."""
    as_days, as_seconds = (np.abs(values * n - np.round(values * n)).max() for n in (UNITS["day"], 1000))
    return bool(as_days < 0.01 < as_seconds)


def _parse_dates(
    sheet: Sheet, text: "pd.Series[str]", order: DateOrder | None
) -> tuple["pd.Series[pd.Timestamp]", DateOrder | None]:
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    days = text.str[:11].drop_duplicates()
    parts = days.str.extract(_LOCAL).dropna()
    if len(parts):
        first, second = parts[0].astype(int), parts[2].astype(int)
        # A file that can be read only one way outranks a flag, which may have been meant for other files.
        if (first > 12).any() != (second > 12).any():
            order = "day-first" if (first > 12).any() else "month-first"
        elif order is None and (parts[1] != ".").any() and (first != second).any():
            line = parts.index[first != second][0]
            raise InputError(
                f"In {sheet.name}, {text[line]} may have the day or the month first. Give --date-order "
                "day-first or --date-order month-first."
            )
        month, day = (r"\1", r"\3") if order == "month-first" else (r"\3", r"\1")
        text = text.str.replace(_LOCAL, rf"\4-{month}-{day}", regex=True)
        text = text.str.replace(r"^([0-6]\d-)", r"20\1", regex=True).str.replace(
            r"^(\d\d-)", r"19\1", regex=True
        )
    moments = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if moments.isna().any():
        with warnings.catch_warnings(action="ignore"):
            moments = pd.to_datetime(text, format="mixed", errors="coerce", utc=True)
    return moments, order
