"""Bring a recording onto an even grid of times, and split it at long gaps."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from encoders.errors import InputError
from encoders.io.arrays import as_floats
from encoders.io.series import Signal

DEFAULT_GAP_STEPS = 10
MOST_SAMPLES_PER_ROW = 100
# If the time goes back more often than this, the rows are shuffled. Otherwise a clock was set back.
MOST_RESTARTS = 0.05
# In seconds, and in days since 1970.
HOUR, FIRST_SUNDAY = 3600, 3


class Piece(NamedTuple):
    """This is a stretch with no long gap."""

    start: float
    values: np.ndarray
    columns: Mapping[str, np.ndarray]
    """Of the nearest row to each sample, or one value for all."""
    continues: bool = False
    """It is the rest of the piece before, whose start it repeats."""


class Resampler:
    """Resamples one recording to a sample every `step` seconds, or at the recording's own usual step."""

    def __init__(self, step: float | None, gap: float | None) -> None:
        self._step, self._gap = step, gap or DEFAULT_GAP_STEPS
        self._own: float | None = None
        self._held: Signal | None = None
        """The last rows, which the next samples depend on."""
        self._start, self._done, self._rows = 0.0, 0, 0

    def push(self, signal: Signal, is_last: bool = True) -> Iterator[Piece]:
        """Take the next rows. In parts, they give the samples that they would give at once."""
        values, is_whole = as_floats(signal.values), is_last and not self._rows
        if signal.times is None and is_whole and not np.isnan(values).all(1).any():
            yield Piece(signal.origin, values, signal.columns)
            return
        own = self._own = self._own or signal.step or self._step or 1.0
        step = self._step or own
        if step < own / MOST_SAMPLES_PER_ROW:
            raise InputError(
                f"The rows are {own:g} s apart, far more than the model's time step of {step:g} s. Check "
                "--time-unit and --time-step."
            )
        times = (self._rows + np.arange(len(values))) * step if signal.times is None else signal.times
        self._rows += len(values)
        origin, columns, held = signal.origin, signal.columns, self._held
        if held is not None:
            assert held.times is not None
            # Unix times in float64 are only good to a microsecond.
            shift = round(origin - held.origin, 6 if abs(origin) > 1e6 else 9)
            times, origin = np.concatenate([held.times, times + shift]), held.origin
            values = np.concatenate([held.values, values])
            columns = {name: np.concatenate([held.columns[name], cells]) for name, cells in columns.items()}
        longest = self._gap * max(own, step) * (1 + 1e-6)
        rows = np.flatnonzero(~np.isnan(values).all(1))
        runs = list(_runs(times, rows, longest, is_whole, None if signal.times is None else (origin, own)))
        for number, run in enumerate(runs):
            if held is None or number:
                self._start, self._done = times[run[0]], 0
            since, first = times[run] - self._start, self._done
            stop = int(since[-1] / step + 0.01) + 1
            if not is_last and number == len(runs) - 1:
                stop = max(first, int((since[-1] - longest) / step))
                kept = run[since >= stop * step - 2 * longest]
                self._held = Signal(values[kept], times[kept], origin, columns=_at(columns, kept))
            if stop > first:
                sampled, nearest = _resample(since, values[run], own, step, range(first, stop))
                yield Piece(origin + self._start, sampled, _at(columns, run[nearest], is_whole), first > 0)
            self._done = stop


def _at(
    columns: Mapping[str, np.ndarray], rows: np.ndarray, may_share: bool = False
) -> dict[str, np.ndarray]:
    return {name: cells if may_share and len(cells) == 1 else cells[rows] for name, cells in columns.items()}


def _ends_summer_time(moments: np.ndarray, own: float) -> np.ndarray:
    """For each step between Unix times, whether the clock has gone back an hour.

    With a row an hour, that only repeats a time, which counts on a Sunday night alone.
    """
    days, seconds = np.divmod(moments[1:], 24 * HOUR)
    is_then = (days % 7 == FIRST_SUNDAY) & (seconds < 4 * HOUR)
    is_hour_back = np.abs(np.diff(moments) + HOUR - own) <= own / 2
    return is_hour_back & (is_then | (np.diff(moments) < -own / 2)) & (own <= HOUR)


def _runs(
    times: np.ndarray, rows: np.ndarray, longest: float, is_whole: bool, clock: tuple[float, float] | None
) -> Iterator[np.ndarray]:
    """Rows in order of time. `clock` is the origin and the usual step, if the rows came with times."""
    is_reversed = len(rows) > 1 and (np.diff(times[rows]) < 0).mean() > 0.75
    rows = rows[::-1] if is_reversed else rows
    steps = np.diff(times[rows])
    is_back = steps < -longest
    if clock is not None and (steps < 0).sum() <= MOST_RESTARTS * len(rows):
        is_back |= _ends_summer_time(clock[0] + times[rows], clock[1])
    restarts = np.flatnonzero(is_back) + 1
    is_shuffled = len(restarts) >= MOST_RESTARTS * len(rows)
    if not is_whole and len(rows) > 100 and (is_shuffled or is_reversed):
        raise InputError("The table is too large to sort in memory. Save its rows with the oldest first.")
    for part in [rows] if is_shuffled else np.split(rows, restarts):
        if len(part := part[np.argsort(times[part], kind="stable")]):
            yield from np.split(part, np.flatnonzero(np.diff(times[part]) > longest) + 1)


def _resample(
    times: np.ndarray, values: np.ndarray, own: float, step: float, samples: range
) -> tuple[np.ndarray, np.ndarray]:
    """Those samples, and the nearest row to each."""
    grid = np.arange(samples.start, samples.stop) * step
    after = np.searchsorted(times, grid).clip(0, len(times) - 1)
    before = (after - 1).clip(0)
    nearest = np.where(grid - times[before] < times[after] - grid - 1e-6 * step, before, after)
    places = np.floor(times / step + 0.5 + 1e-6)
    # Rows that lie on the grid are kept exactly, and many to a step are averaged, which limits aliasing.
    if own < step / 1.5 or (own < 1.01 * step and np.abs(times / step - places).max() < 0.01):
        if (np.diff(places) == 1).all():
            return values[nearest], nearest
        means = pd.DataFrame(values).groupby(places.astype(int)).mean()
        return means.reindex(samples).to_numpy(np.float32), nearest
    means = pd.DataFrame(values).groupby(times).mean()
    sampled = np.full((len(grid), values.shape[1]), np.nan, np.float32)
    for channel, (_, column) in enumerate(means.items()):
        if len(known := column.dropna()):
            sampled[:, channel] = np.interp(grid, known.index, known)
    is_far = np.abs(times[nearest] - grid) > 0.99 * max(own, step)
    sampled[is_far[:, None] | means.loc[times[nearest]].isna().to_numpy()] = np.nan
    return sampled, nearest
