"""The names that other tools give to a file, a start, an end and a duration, and the stretches they mean."""

import logging
import re
import statistics
from collections.abc import Callable
from typing import NamedTuple

from cpc.data.tables import Table, as_seconds
from encoders.errors import InputError
from encoders.io.tables.delimited import Column
from encoders.io.tables.times import UNIT_WORDS, UNITS, UNIX_SECONDS

log = logging.getLogger(__name__)

_MEDIA = "audio|sound|wav|flac|mp3|recording|clip|image|img|slice|relative|rel|full|local|source|in|input"
PATH = Column("path", rf"(({_MEDIA})[_.]?)?(file_?(path|name)?|path|fname|files)|{_MEDIA}|\w+_file_name")
_TIME = r"_?(time|timestamp|t|at|pos|position)?(_?[(\[]?(?P<unit>[a-z]+)[)\]]?)?"
_PREFIX = "((segment|seg|clip|event|time|t)_?)?"
START = Column("start", rf"{_PREFIX}(start|begin|onset|from|offset|file_offset|tmin|xmin){_TIME}")
END = Column("end", rf"{_PREFIX}(end|stop|finish|to|offset|tmax|xmax){_TIME}")
DURATION = Column("duration", rf"{_PREFIX}(duration|dur|length|delta){_TIME}")
COUNTS = ("sample", "samples", "frame", "frames", "index", "idx")
RATE_COLUMNS = ("sample_rate", "sampling_rate", "samplerate", "sr", "rate")
USUAL_RATES = (1000, 8000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000)
SURVEYED_ROWS = 200

Stretch = tuple[float | None, float | None]
"""A start and an end in seconds. None is the file's own."""


class TimeColumns(NamedTuple):
    """Says which columns cut a table's files, and reads a row's stretch from them."""

    names: tuple[str, ...]
    stretch: Callable[[int], Stretch]


def path_column(table: Table) -> str:
    """Choose the column of files. Of several, it is the first whose cells have a suffix."""
    named = [name for name in table.columns if PATH.is_called(name)]
    has_suffix = (name for name in named if table.rows and re.search(r"\.\w{2,4}$", table.rows[0][name]))
    return "path" if "path" in named else next(has_suffix, named[0])


def time_columns(table: Table) -> TimeColumns:
    """Find the columns of a start and of an end or a duration.

    `start` and `end` always count. Other names count only as a pair, and if they hold times within a file.
    """
    start = _find(table, START, ())
    # Beside an onset, the offset is the end. Otherwise it is where in the file a stretch starts.
    ends = _find(table, END, [name for name in table.columns if "offset" in name and "onset" not in start])
    duration = _find(table, DURATION, ()) if start else ""
    if start != "start" and not (ends or duration):
        start = _unused(table, start, "an end or a duration")
    if ends != "end" and not start:
        ends = _unused(table, ends, "a start")
    names = tuple(filter(None, (start, ends or duration)))
    rate = _rate_of_bare_numbers(table, start, ends, duration) if start and ends and duration else None
    units = {name: _unit(table, name) for name in names}

    def seconds(row: int, name: str) -> float | None:
        if (value := table.seconds(row, name) if name else None) is None:
            return None
        if isinstance(unit := units[name], str):
            return value / (table.seconds(row, unit) or _no_rate(table, row, name))
        return value / rate if rate and unit == 1 else value * unit

    def stretch(row: int) -> Stretch:
        first = seconds(row, start)
        if ends or (length := seconds(row, duration)) is None:
            return first, seconds(row, ends)
        return first, round((first or 0) + length, 9)  # So that 0.1 + 0.2 meets a next start of 0.3.

    return TimeColumns(names, stretch)


def _unit_word(name: str) -> str | None:
    found = next(filter(None, (re.fullmatch(each.pattern, name) for each in (START, END, DURATION))), None)
    return found and found["unit"]


def _find(table: Table, column: Column, others: list[str] | tuple[()]) -> str:
    """The name of such a column, or an empty one."""
    if column.name in table.columns and column is not DURATION:
        return column.name
    named = [name for name in table.columns if column.is_called(name) and name not in others]
    named = [name for name in named if _unit_word(name) in (None, *UNIT_WORDS, *COUNTS)]
    # An offset within the file outranks a time that runs on through several, but not an onset.
    named.sort(key=lambda name: (_unit_word(name) in COUNTS, "onset" not in name, "offset" not in name))
    for name in named:
        if not (cells := [row[name] for row in table.rows[:SURVEYED_ROWS] if row[name]]):
            continue
        values = [as_seconds(cell) for cell in cells]
        most = UNIX_SECONDS[0] if _unit_word(name) in (None, "s") else 1e11
        if 2 * sum(value is not None and value < most for value in values) > len(values):
            return name
        if column is END and any(":" in cell for cell in cells):
            log.warning(
                "%s: %s is not in seconds, so it cuts no file. To cut them, convert it.", table.path, name
            )
    return ""


def _unused(table: Table, name: str, partner: str) -> str:
    if name:
        log.warning(
            "%s has the column %s without %s, so it cuts no file. To cut them, call it start or end.",
            *(table.path, name, partner),
        )
    return ""


def _unit(table: Table, name: str) -> float | str:
    """In seconds; or for counts of samples, the column of their rate."""
    if (word := _unit_word(name)) not in COUNTS:
        return UNITS[UNIT_WORDS.get(word or "s", "s")]
    if rate := next((each for each in RATE_COLUMNS if each in table.columns), None):
        return rate
    raise InputError(
        f"{table.path}: {name} counts samples. Add the column sample_rate, or give start and end in seconds."
    )


def _no_rate(table: Table, row: int, name: str) -> float:
    raise InputError(f"{table.where(row)}: {name} counts samples, but the row has no sample rate.")


def _rate_of_bare_numbers(table: Table, start: str, end: str, duration: str) -> int | None:
    """SpeechBrain counts start and stop in samples, beside a duration in seconds."""
    rows = ([as_seconds(row[name]) for name in (start, end, duration)] for row in table.rows[:SURVEYED_ROWS])
    ratios = [
        (last - first) / length for first, last, length in rows if first is not None and last and length
    ]
    typical = statistics.median(ratios) if ratios and not _unit_word(duration) else 1
    return next((rate for rate in USUAL_RATES if abs(typical / rate - 1) < 0.02), None)
