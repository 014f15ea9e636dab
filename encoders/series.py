"""Recordings of several signals, from tables and arrays, brought onto an even grid of times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from encoders.errors import InputError
from encoders.messages import counted, some
from encoders.tabular.roles import Roles, looks_like_classes
from encoders.tabular.sheet import MAX_COLUMNS, positional_names
from encoders.tabular.times import read_times

DEFAULT_GAP_STEPS = 10
# Beyond this, a sum of squares overflows float32. Such values are a logger's code for "no reading".
LARGEST_VALUE = 1e18
MOST_SAMPLES_PER_ROW = 100
# An axis up to this long may be taken for the channels without asking, if the other is much longer.
USUAL_CHANNELS = 64


@dataclass(frozen=True)
class Signal:
    """One recording, as it was read."""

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
        steps = np.diff(np.unique(self.times)) if self.times is not None else np.zeros(0)
        return float(f"{np.quantile(steps, 0.5, method='lower'):.9g}") if len(steps) else None


class Piece(NamedTuple):
    """A stretch with no long gap."""

    start: float
    values: np.ndarray
    rows: np.ndarray
    """The nearest row to each sample."""


def choose_signals(tables: Sequence[Roles]) -> list[str]:
    """What most of the tables measure."""
    found: dict[str, list[np.ndarray]] = {}
    for roles in tables:
        recordings = list(rows_by_id(roles).values())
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


def rows_by_id(roles: Roles) -> dict[str, np.ndarray]:
    if not roles.ids:
        return {"": np.arange(len(roles.sheet.cells))}
    ids = pd.DataFrame({name: roles.sheet.text(name) for name in roles.ids})
    found = sorted(ids.groupby(roles.ids).indices.values(), key=lambda rows: rows[0])
    keys = ids.to_numpy()
    return {"/".join(keys[rows[0]]): np.asarray(rows) for rows in found}


def signal_columns(roles: Roles) -> list[str]:
    """By name. A model whose signals had no names takes a table's own, in their order."""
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


def table_signals(roles: Roles) -> Iterator[Signal]:
    sheet, names = roles.sheet, signal_columns(roles)
    values = np.column_stack([roles.numbers.of(name) for name in names])
    origin, times = read_times(sheet, roles.numbers, roles.time, roles.reading) if roles.time else (0.0, None)
    others = {
        str(name): sheet.text(str(name))
        for name in sheet.cells
        if name not in (*names, *roles.time, *roles.indexes)
    }
    for key, rows in rows_by_id(roles).items():
        if times is not None:
            rows = rows[np.isfinite(times[rows])]
            if len(rows) > 8 and len(np.unique(times[rows])) < 0.6 * len(rows):
                raise InputError(
                    f"Most times in the column {roles.time[0]} of {sheet.name} are repeated. If it holds "
                    f"several "
                    "recordings, name their column with --id. If its rows are evenly spaced, give --time "
                    "none."
                )
        columns = {name: cells[rows] for name, cells in others.items()}
        yield Signal(values[rows], None if times is None else times[rows], origin, key, columns)


def time_last_but_one(values: np.ndarray, layout: str | None, channels: int | None, name: str) -> np.ndarray:
    """An array as (time, channels) or (windows, time, channels). A model knows its `channels`."""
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


def as_floats(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(values, np.float32)
        return np.where(np.abs(values) <= LARGEST_VALUE, values, np.float32(np.nan))


def pieces(signal: Signal, step: float | None, gap: float | None) -> Iterator[Piece]:
    """Sampled every `step` seconds, or at the recording's own usual step."""
    values, own = as_floats(signal.values), signal.step or step or 1.0
    step, rows = step or own, np.flatnonzero(~np.isnan(values).all(1))
    if signal.times is None and len(rows) == len(values):
        yield Piece(signal.origin, values, rows)
        return
    times = np.arange(len(values)) * step if signal.times is None else signal.times
    if step < own / MOST_SAMPLES_PER_ROW:
        raise InputError(
            f"The rows are {own:g} s apart, far more than the model's time step of {step:g} s. Check "
            f"--time-unit "
            "and --time-step."
        )
    longest = (gap or DEFAULT_GAP_STEPS) * max(own, step) * (1 + 1e-6)
    for run in _runs(times, rows, longest):
        start = times[run[0]]
        sampled, nearest = _resample(times[run] - start, values[run], own, step)
        yield Piece(signal.origin + start, sampled, run[nearest])


def _runs(times: np.ndarray, rows: np.ndarray, longest: float) -> Iterator[np.ndarray]:
    """Rows in order of time. A clock that is set back now and then starts anew; shuffled rows are sorted."""
    restarts = np.flatnonzero(np.diff(times[rows]) < -longest) + 1
    for part in np.split(rows, restarts) if len(restarts) < 0.05 * len(rows) else [rows]:
        if len(part := part[np.argsort(times[part], kind="stable")]):
            yield from np.split(part, np.flatnonzero(np.diff(times[part]) > longest) + 1)


def _resample(
    times: np.ndarray, values: np.ndarray, own: float, step: float
) -> tuple[np.ndarray, np.ndarray]:
    grid = np.arange(int(times[-1] / step + 0.01) + 1) * step
    after = np.searchsorted(times, grid).clip(0, len(times) - 1)
    before = (after - 1).clip(0)
    nearest = np.where(grid - times[before] < times[after] - grid, before, after)
    places = (times / step).round()
    # Rows that lie on the grid are kept exactly, and many to a step are averaged, which limits aliasing.
    if own < step / 1.5 or (own < 1.01 * step and np.abs(times / step - places).max() < 0.01):
        means = pd.DataFrame(values).groupby(places.astype(int)).mean()
        return means.reindex(range(len(grid))).to_numpy(np.float32), nearest
    means = pd.DataFrame(values).groupby(times).mean()
    sampled = np.full((len(grid), values.shape[1]), np.nan, np.float32)
    for channel, (_, column) in enumerate(means.items()):
        if len(known := column.dropna()):
            sampled[:, channel] = np.interp(grid, known.index, known)
    is_far = np.abs(times[nearest] - grid) > 0.99 * max(own, step)
    return np.where(
        is_far[:, None] | means.loc[times[nearest]].isna().to_numpy(), np.float32(np.nan), sampled
    ), nearest
