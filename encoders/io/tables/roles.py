"""Which columns of a table are its time, ids, labels and signals. In doubt, a column is no signal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from encoders.io.tables.missing import usual_codes
from encoders.io.tables.numbers import Numbers
from encoders.io.tables.reading import NONE, Remembered
from encoders.io.tables.sheet import Sheet
from encoders.io.tables.times import UNIT_WORDS, holds_clock_times, holds_dates, holds_days, unix_unit

_TIME_WORDS = "time|timestamp|timestamps|times|date|datetime|epoch|unix|elapsed|zeit|datum|t|ts|utc|stamp"
_LABEL_WORDS = (
    "label|labels|class|classes|target|targets|category|activity|annotation|anomaly|outlier|fault|failure|"
    "attack|occupancy|stage|gesture|outcome|diagnosis|truth|rul|changepoint|fold|split"
)
_ID_WORDS = (
    "id|uid|recording|record|session|series|sequence|seq|trial|run|experiment|exp|episode|case|trace|subject|"
    "user|participant|patient|person|device|machine|unit|engine|station|site|file|filename|group|"
    "sensor(?=_?id)"
)
_COUNT_WORDS = "id|no|nr|num|number|name|index|idx"
_INDEX = (
    r"unnamed:_0(\.\d+)?|_*index(_level.*)?|idx|row|rowid|level_0|no\.?|nr\.?|sample|step|frame|cycle|counter"
)
_CALENDAR = "year|month|week|weekday|day|hour|minute|second|day_of_week"
# Whole numbers are classes if they take few values, or if they rarely change.
FEW_CLASSES, ROWS_PER_CLASS, RARELY = 16, 4, 0.02


def is_label_name(name: str) -> bool:
    """Say whether a column's name is one that people give to labels."""
    words = [word for word in re.split(r"[\W_]+", name) if not re.fullmatch(_COUNT_WORDS, word)]
    pattern = rf"({_LABEL_WORDS})({_COUNT_WORDS})?|is(anomaly|outlier)"
    return (
        name == "y"
        or any(re.fullmatch(pattern, word) for word in words)
        or bool(re.match("label|y_?(true|pred)", name))
    )


def is_id_name(name: str) -> bool:
    """Say whether a column's name is one that people give to the ids of recordings."""
    return bool(re.fullmatch(rf"({_ID_WORDS})s?_?({_COUNT_WORDS})?|.*_id", name)) and not is_label_name(name)


def is_time_name(name: str) -> bool:
    """Say whether a column's name is one that people give to times."""
    words = [word for word in re.split(r"[\W_]+", name) if word]
    if words and len(words[0]) > 2 and len(words) == 1 and words[0] in UNIT_WORDS and words[0] != "min":
        return True
    rest = [word for word in words if word not in UNIT_WORDS]
    return bool(rest) and (all(re.fullmatch(_TIME_WORDS, word) for word in rest) or "timestamp" in name)


@dataclass(frozen=True)
class Roles:
    """Works out what each column of a table is for, where no flag says so."""

    sheet: Sheet
    reading: Remembered
    signals: Sequence[str] = ()
    """Already known, so no guess may take them for anything else."""
    group: str | None = None

    @cached_property
    def numbers(self) -> Numbers:
        """This reads the table's columns as numbers."""
        return Numbers(self.sheet, self.reading.decimal)

    def asked(self, field: str) -> list[str] | None:
        """Give the columns that a flag names, or None if it leaves the choice to us."""
        typed = getattr(self.reading, field)
        names = [typed] if isinstance(typed, str) else list(typed or ())
        if [name.casefold() for name in names] == [NONE]:
            return []
        if field in self.reading.optional:
            return [found for name in names if (found := self.sheet.find(name))] or None
        return [self.sheet.require(name, field) for name in names] or None

    @cached_property
    def _free(self) -> list[str]:
        taken = {
            name for field in ("time", "id", "label_columns", "text") for name in self.asked(field) or ()
        }
        taken |= {self.sheet.find(name) or "" for name in self.signals}
        return [str(name) for name in self.sheet.cells if name not in taken]

    @cached_property
    def time(self) -> tuple[str, ...]:
        """The time is in no column, in one, or in a date and a time of day."""
        if (asked := self.asked("time")) == []:
            return ()
        dates = asked or [name for name in self._free if holds_dates(self.sheet, name)]
        clocks = [name for name in self._free if holds_clock_times(self.sheet, name)]
        numeric = [name for name in self._free if self.numbers.fill(name)]
        hours = clocks or [name for name in numeric if name in ("hour", "hr")]
        if dates and hours and holds_days(self.sheet, dates[0]):
            return dates[0], hours[0]
        named = [name for name in numeric if self._is_named_as_time(name)]
        named = named or [name for name in numeric if self._rises(name) and self._looks_like_time(name)]
        # Of a day and a finer time, the one with more different values.
        found = asked or sorted([*dates, *clocks, *named], key=lambda name: -self.sheet.cells[name].nunique())
        return tuple(found[:1])

    @cached_property
    def ids(self) -> list[str]:
        """These columns tell the table's recordings apart."""
        rows, cells = len(self.sheet.cells), self.sheet.cells
        found = self.asked("id")
        if found is None:
            found = [
                n
                for n in self._free
                if is_id_name(n) and n not in self.time and 2 * cells[n].nunique() <= rows
            ]
            found = found or self._id_by_repeated_times()
        always = (self.sheet.find(name) for name in ("split", self.group) if name)
        return list(dict.fromkeys([*found, *(name for name in always if name)]))

    @cached_property
    def indexes(self) -> list[str]:
        """These are counters, and further times."""
        others = (name for name in self._free if name not in (*self.time, *self.ids))
        return [
            name
            for name in others
            if re.fullmatch(_INDEX, name)
            or is_id_name(name)
            or holds_dates(self.sheet, name)
            or (self._is_named_as_time(name) if self.numbers.fill(name) else is_time_name(name))
            or (self.numbers.fill(name) and self._counts(name))
        ]

    @cached_property
    def measured(self) -> list[str]:
        """These are the columns that this table's names and types allow as signals."""
        return [
            name
            for name in self._free
            if name not in (*self.time, *self.ids, *self.indexes)
            and (not is_label_name(name) or (name == "y" and self._is_measured_y()))
            and not re.fullmatch(_CALENDAR, name)
            and self.numbers.fill(name)
        ]

    def missing_codes(self, values: np.ndarray) -> list[float]:
        """Give the numbers that stand for no reading in a column of these values."""
        if self.reading.missing:
            return [float(code) for code in self.reading.missing if code != NONE]
        return usual_codes(values)

    def _is_measured_y(self) -> bool:
        """A measured y stands beside a measured x, or alone. Among other signals it is a target."""
        taken = ("y", *self.time, *self.ids, *self.indexes)
        others = [name for name in self._free if name not in taken and self.numbers.fill(name)]
        return "x" in others or not others or {"x", "z"} <= set(self.sheet.cells)

    def _steps(self, name: str) -> np.ndarray:
        steps = np.diff(self.numbers.of(name))
        return steps[np.isfinite(steps)]

    def _rises(self, name: str) -> bool:
        """Except where a new recording starts."""
        steps = self._steps(name)
        return bool(len(steps) > 3 and (steps < 0).mean() <= 0.05 and (steps > 0).mean() > 0.5)

    def _is_named_as_time(self, name: str) -> bool:
        """Ts may be a temperature, and reaction_time a measurement."""
        if is_time_name(name) and name not in ("t", "ts"):
            return True
        may_be = name in ("t", "ts") or "time" in name
        return may_be and (self._rises(name) or bool(unix_unit(np.nanmin(self.numbers.of(name)))))

    def _counts(self, name: str) -> bool:
        """Up or down, evenly or in whole numbers that never stand still."""
        steps = self._steps(name)
        if len(steps) > 20 and max((steps > 0).mean(), (steps < 0).mean()) >= 0.97 and not (steps % 1).any():
            return True
        return self._rises(name) and (self._is_even(name) or self._looks_like_time(name))

    def _is_even(self, name: str) -> bool:
        steps = self._steps(name)
        return bool(np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() >= 0.9)

    def _looks_like_time(self, name: str) -> bool:
        values = self.numbers.of(name)
        is_first = name == self.sheet.cells.columns[0] and self.sheet.cells.shape[1] > 1
        return bool(
            unix_unit(np.nanmin(values)) or (is_first and self._is_even(name) and np.nanmax(values % 1) > 0)
        )

    def _id_by_repeated_times(self) -> list[str]:
        """A column of any name is an id if the same times occur for each of its values."""
        cells, time = self.sheet.cells, list(self.time)
        if not time or cells.duplicated(time).mean() < 0.25:
            return []
        few = (name for name in self._free if name not in time and 8 * cells[name].nunique() <= len(cells))
        few = (
            name for name in few if not (re.fullmatch(_CALENDAR, name) or holds_clock_times(self.sheet, name))
        )
        return [name for name in few if cells.duplicated([*time, name]).mean() < 0.05][:1]


def looks_like_classes(recordings: Sequence[np.ndarray]) -> bool:
    """Say whether one column's numbers, in several recordings, are classes and not measurements."""
    values = np.concatenate(recordings)
    values = values[np.isfinite(values)]
    if (distinct := len(pd.unique(values))) < 2:
        return not (values % 1).any()  # It may be a flag that is raised only in rows that were not seen.
    changes = sum(int(np.count_nonzero(np.diff(each[np.isfinite(each)]))) for each in recordings)
    is_few = distinct <= min(FEW_CLASSES, len(values) // ROWS_PER_CLASS)
    return changes == 0 or (not (values % 1).any() and (is_few or changes < RARELY * len(values)))
