"""Recordings of several signals, from tables and arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from encoders.errors import InputError
from encoders.io.tables.missing import as_single
from encoders.io.tables.numbers import Numbers
from encoders.io.tables.roles import Roles, looks_like_classes
from encoders.io.tables.sheet import MAX_COLUMNS, Sheet, positional_names
from encoders.io.tables.times import read_times
from encoders.messages import counted, some

# An axis up to this long may be taken for the channels without asking, if the other is much longer.
USUAL_CHANNELS = 64
# In usual steps.
BURST_PAUSE = 10


@dataclass(frozen=True)
class Signal:
    """This is one recording, as it was read."""

    values: np.ndarray
    """(rows, channels), with NaN for what is missing."""
    times: np.ndarray | None = None
    """Seconds since `origin`. None for evenly spaced rows."""
    origin: float = 0.0
    key: str = ""
    """Its id within its file."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Text for each row."""

    @property
    def step(self) -> float | None:
        """Give the median time between rows in seconds, or None if they have no times."""
        steps = np.diff(np.unique(self.times)) if self.times is not None else np.zeros(0)
        return float(f"{np.quantile(steps, 0.5, method='lower'):.9g}") if len(steps) else None


def choose_signals(tables: Sequence[Roles]) -> list[str]:
    """Name the columns that most of the tables measure."""
    found: dict[str, list[np.ndarray]] = {}
    for roles in tables:
        recordings = list(rows_by_id(roles.sheet, roles.ids).values())
        for name in roles.measured:
            values = roles.numbers.of(name)
            found.setdefault(name, []).extend(values[rows] for rows in recordings)
    shared = [name for name in found if 2 * sum(name in roles.sheet.cells for roles in tables) > len(tables)]
    if signals := [name for name in shared if not looks_like_classes(found[name])]:
        return signals
    raise InputError(
        f"No column of {tables[0].sheet.name} looks like a signal: it has "
        f"{some(tables[0].sheet.cells, 20)}. Name "
        "the signals with --signals, or for text and events give --kind tokens."
    )


def rows_by_id(sheet: Sheet, columns: list[str]) -> dict[str, np.ndarray]:
    """Give the rows of each recording in a table, by the values of its id columns."""
    if not columns:
        return {"": np.arange(len(sheet.cells))}
    ids = pd.DataFrame({name: sheet.labels(name) for name in columns})
    found = sorted(ids.groupby(columns).indices.values(), key=lambda rows: rows[0])
    keys = ids.to_numpy()
    return {"/".join(keys[rows[0]]): np.asarray(rows) for rows in found}


def signal_columns(roles: Roles) -> list[str]:
    """Find the known signals in a table, by name.

    A model whose signals had no names takes a table's own, in their order.
    """
    sheet, found = roles.sheet, [roles.sheet.find(name) for name in roles.signals]
    if None in found and tuple(roles.signals) == positional_names(len(found)):
        own = choose_signals([Roles(sheet, roles.reading)])
        if len(own) == len(found):
            return own
    if missing := [name for name, column in zip(roles.signals, found, strict=True) if column is None]:
        raise InputError(
            f"{sheet.name} lacks the signal {some(missing)}. It has the columns {some(sheet.cells, 20)}."
        )
    return [column for column in found if column]


def table_signals(roles: Roles, parts: Iterable[Sheet] = ()) -> Iterator[list[Signal]]:
    """Yield the recordings in each part of a table, or in its survey, with the columns' `roles`."""
    names = signal_columns(roles)
    others = [str(name) for name in roles.sheet.cells if name not in (*names, *roles.time, *roles.indexes)]
    reading, codes = roles.reading, [roles.missing_codes(roles.numbers.of(name)) for name in names]
    for sheet in parts or [roles.sheet]:
        if sheet is not roles.sheet and reading is roles.reading:
            settled = (
                read_times(roles.sheet, roles.numbers, roles.time, reading).settled if roles.time else {}
            )
            reading = replace(reading, decimal=roles.numbers.decimal, **settled)
        numbers = roles.numbers if sheet is roles.sheet else Numbers(sheet, reading.decimal)
        values = np.column_stack([numbers.of(name) for name in names])
        for column, known in zip(values.T, codes, strict=True):
            own = known if sheet is roles.sheet else [*known, *roles.missing_codes(column)]
            column[np.isin(as_single(column), as_single(np.array(own)))] = np.nan
        origin, times = read_times(sheet, numbers, roles.time, reading)[:2] if roles.time else (0.0, None)
        texts, found = {name: sheet.labels(name) for name in others}, []
        for key, rows in rows_by_id(sheet, roles.ids).items():
            if times is not None:
                rows = rows[np.isfinite(times[rows])]
                if len(rows) > 8 and len(pd.unique(times[rows])) < 0.6 * len(rows):
                    raise InputError(
                        f"Most times in the column {roles.time[0]} of {sheet.name} are repeated. If it holds "
                        "several recordings, name their column with --id. If its rows are evenly spaced, "
                        "give --time none."
                    )
                steps = np.diff(np.unique(times[rows]))
                if (
                    len(steps) > 50
                    and reading.gap is None
                    and (steps > BURST_PAUSE * np.median(steps)).mean() > 0.05
                ):
                    raise InputError(
                        f"The times in the column {roles.time[0]} of {sheet.name} come in short bursts. If "
                        "they tell when evenly spaced rows arrived, give --time none. To split there, give "
                        "--gap 10."
                    )
            columns = {name: cells[rows] for name, cells in texts.items()}
            found.append(Signal(values[rows], None if times is None else times[rows], origin, key, columns))
        yield found


def time_last_but_one(values: np.ndarray, layout: str | None, channels: int | None, name: str) -> np.ndarray:
    """Arrange an array as (time, channels) or (windows, time, channels). A model knows its `channels`."""
    if values.dtype.kind not in "fiub" or not 1 <= values.ndim <= 3 or not values.size:
        raise InputError(
            f"{name} must hold numbers of shape (time, channels), not {values.dtype} {values.shape}."
        )
    if values.ndim == 1 or (values.ndim == 2 and layout == "windows"):
        values, layout = values[..., None], "time-first"
    first, last = values.shape[-2:]
    if channels is not None and (first == channels) != (last == channels):
        layout = "time-first" if last == channels else "channels-first"
    elif channels is not None or (last <= USUAL_CHANNELS and 2 * last <= first):
        layout = layout or "time-first"
    elif 4 * first <= min(USUAL_CHANNELS, last):
        layout = layout or "channels-first"
    if layout not in ("time-first", "channels-first"):
        raise InputError(
            f"{name} has the shape {values.shape}, where time or the channels may come first. Give --layout "
            f"time-first or --layout "
            f"channels-first{', or --layout windows for one window a row' * (values.ndim == 2)}."
        )
    values = values if layout == "time-first" else values.swapaxes(-1, -2)
    if values.shape[-1] != (channels or values.shape[-1]) or values.shape[-1] > MAX_COLUMNS:
        wanted = f"the model takes {channels}" if channels else f"the limit is {MAX_COLUMNS:,}"
        raise InputError(f"{name} has {counted(values.shape[-1], 'channel')}, but {wanted}.")
    return values
