"""The times in a table's cells, as seconds."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from encoders.errors import InputError
from encoders.io.tables.numbers import MOSTLY, Numbers
from encoders.io.tables.reading import DateOrder, Reading
from encoders.io.tables.sheet import MISSING, Sheet
from encoders.io.tables.zones import in_utc, without_zones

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
_CLOCK = r"^(\d{1,4}):(\d{2})(?::(\d{2}))?(?:[.,:](\d+))?(?: ?([AaPp])[Mm])?$"
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_LOCAL = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{4}-\d{2}$|\d{8}T|\d{1,2}[./-]\d{1,2}[./-]\d{2,4}\b"
    rf"|(?:[a-z]+,? )?(?:\d{{1,2}}\.?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d))"
)


class Times(NamedTuple):
    """Holds the times of a table's rows."""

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
    """Say whether a column holds dates, with or without a time of day."""
    if sheet.cells[column].dtype.kind in "Mm" or _compact_form(sheet.cells[column].iloc[:200]):
        return True
    return not sheet.is_typed(column) and _mostly(sheet, column, _DATE)


def holds_days(sheet: Sheet, column: str) -> bool:
    """Say whether a column holds dates with no time of day."""
    cells = sheet.cells[column].iloc[:200].dropna()
    if cells.dtype.kind == "M":
        return bool((cells == cells.dt.normalize()).all())
    return holds_dates(sheet, column) and not cells.astype(str).str.contains(r":|\d{10}").any()


def _compact_form(cells: pd.Series) -> str | None:
    """As in 20240131, with or without the time of day."""
    text = cells.astype(str)
    if not len(text := text[text != ""]) or not text.str.fullmatch(r"(?:19|20)\d{6}(?:\d\d){0,3}").all():
        return None
    form = _COMPACT[len(text.iloc[0])]
    is_so = text.str.len().nunique() == 1 and pd.to_datetime(text, format=form, errors="coerce").notna().all()
    return form if is_so else None


def holds_clock_times(sheet: Sheet, column: str) -> bool:
    """Say whether a column holds times of day, such as 14:30:05."""
    return not sheet.is_typed(column) and _mostly(sheet, column, _CLOCK)


def unix_unit(value: float) -> str | None:
    """Name the unit in which a number is a Unix time from 1990 to 2100, if there is one."""
    return next(
        (u for u in ("s", "ms", "us", "ns") if UNIX_SECONDS[0] < value * UNITS[u] < UNIX_SECONDS[1]), None
    )


def read_times(sheet: Sheet, numbers: Numbers, columns: tuple[str, ...], reading: Reading) -> Times:
    """Read times from one column, or from one of dates and one of times of day or hours."""
    cells, order = sheet.cells[columns[0]], reading.date_order
    if not reading.time_unit and (form := _compact_form(cells.iloc[:200])):
        moments = pd.to_datetime(cells.astype(str), format=form, errors="coerce", utc=True)
    elif numbers.fill(columns[0]):
        return _from_numbers(numbers.of(columns[0]), columns[0], reading.time_unit)
    elif cells.dtype.kind in "Mm":
        moments = pd.to_datetime(cells if cells.dtype.kind == "M" else cells + pd.Timestamp(0), utc=True)
    elif holds_clock_times(sheet, columns[0]):
        moments = pd.Timestamp(0, tz="UTC") + _since_midnight(cells)
    else:
        moments, order = _parse_dates(sheet, cells.astype(str), order)
    _require_times(sheet, columns[0], moments)
    for column in columns[1:]:
        is_hours = numbers.fill(column)
        moments += (
            pd.to_timedelta(numbers.of(column), "h") if is_hours else _since_midnight(sheet.cells[column])
        )
        _require_times(sheet, column, moments)
    seconds = (moments - moments.min()) / pd.Timedelta(seconds=1)
    return Times(moments.min().timestamp(), seconds.to_numpy(np.float64).round(9), {"date_order": order})


def _require_times(sheet: Sheet, column: str, moments: pd.Series) -> None:
    unread = np.flatnonzero(moments.isna())
    typed = sheet.cells[column].iloc[unread].astype(str).fillna("")
    if len(wrong := np.flatnonzero(~typed.str.lower().isin(MISSING))):
        raise InputError(
            f"{sheet.where(unread[wrong[0]])}: {column} is {typed.iloc[wrong[0]][:40]!r}, not a time. Mend "
            "or remove the row, or choose another --time."
        )
    if len(unread) == len(moments):
        raise InputError(
            f"The column {column} of {sheet.name} holds no times. Choose another --time, or none."
        )


def _since_midnight(cells: pd.Series) -> pd.Series:
    """Hours may run on past 24. Two fields with a fraction are minutes and seconds."""
    parts = cells.astype(str).str.extract(_CLOCK)
    first, second, third = (parts[index].astype(float) for index in range(3))
    first = first.where(parts[4].isna(), first % 12 + 12 * parts[4].isin(["p", "P"]))
    in_minutes = third.isna().all() and parts[3].notna().any()
    whole = 60 * first + second if in_minutes else 3600 * first + 60 * second + third.fillna(0)
    return pd.to_timedelta((1e9 * (whole + ("0." + parts[3].fillna("0")).astype(float))).round(), "ns")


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
    text = text.str.replace(r" (\d\d)\.(\d\d)\.(\d\d)", r" \1:\2:\3", regex=True)
    text = text.str.replace(r"(:\d\d:\d\d)[,:](\d)", r"\1.\2", regex=True)
    (text, zones), ends_day = without_zones(text), text.str.contains("[ T]24:00")
    text = text.str.replace(r"([ T])24:00", r"\g<1>00:00", regex=True) if ends_day.any() else text
    parts = text.str[:11].drop_duplicates().str.extract(_LOCAL).dropna()
    changes = (parts != parts.shift()).sum()
    if len(parts) and parts[3].str.len().max() == 2 and changes[3] > max(changes[0], changes[2]):
        text = text.str.replace(_LOCAL, r"20\1-\3-\4", regex=True)  # The field that changes most is the day.
    elif len(parts):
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
    moments += pd.to_timedelta(ends_day.astype(int), "D")
    return moments if zones is None else in_utc(moments, zones), order
