"""A teacher's features of the training split, and the cutting of a batch's targets from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Room for a source's samples, so that one number orders the moments of all sources.
MOST_SAMPLES = 1 << 36


class TeacherRows(NamedTuple):
    """Holds the teacher's frames that span each window of a batch, or its one vector of each image."""

    bits: np.ndarray
    """(batch, rows, dim) float16, as int16, which reaches the device without being widened on the host."""
    offsets: np.ndarray
    """(batch,): where each window starts, in rows."""
    step: float
    """The samples between two rows."""

    def places(self, moments: np.ndarray) -> np.ndarray:
        """Turn samples since each window's start into fractional rows, as (batch, moments)."""
        return np.clip(self.offsets[:, None] + moments / self.step, 0, self.bits.shape[1] - 1)


class Stretches(NamedTuple):
    """Lists stretches of sources that do not overlap, in rising order."""

    numbers: np.ndarray
    """The recording that each starts with."""
    sources: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def covering(cls, sources: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> "Stretches":
        """Join the recordings that overlap."""
        order = np.argsort(firsts := _moments(sources, starts), kind="stable")
        firsts, ends = firsts[order], np.maximum.accumulate(firsts[order] + lengths[order])
        is_first = np.append(True, firsts[1:] >= ends[:-1])
        numbers = order[is_first]
        return cls(numbers, sources[numbers], starts[numbers], ends[np.roll(is_first, -1)] - firsts[is_first])


@dataclass(frozen=True)
class TeacherTargets:
    """Holds rows of features. Row `n` of a stretch is centred `first + n * step` samples after its start."""

    table: np.ndarray
    """(rows, dim), in the type of `TeacherRows.bits`. It is mapped from the cache."""
    moments: np.ndarray
    first_rows: np.ndarray
    counts: np.ndarray
    """These three have an entry for each stretch."""
    first: float
    step: float

    @classmethod
    def of(
        cls,
        table: np.ndarray,
        stretches: Stretches,
        rows: tuple[np.ndarray, np.ndarray],
        first: float,
        step: float,
    ) -> "TeacherTargets":
        """Take the first row and the number of rows of each stretch."""
        return cls(table, _moments(stretches.sources, stretches.starts), *rows, first, step)

    def cut(self, sources: np.ndarray, starts: np.ndarray | None, width: int) -> TeacherRows:
        """Give the rows for windows of so many samples. Images have no `starts`."""
        moments = _moments(sources, 0 if starts is None else starts)
        own = self.moments.searchsorted(moments, "right") - 1
        places = (moments - self.moments[own] - self.first) / self.step
        count, below = 1 if starts is None else int(width / self.step) + 3, np.floor(places).astype(int)
        rows = (below[:, None] + np.arange(count)).clip(0, self.counts[own, None] - 1)
        return TeacherRows(self.table.take(self.first_rows[own, None] + rows, 0), places - below, self.step)


def _moments(sources: np.ndarray, starts: np.ndarray | int) -> np.ndarray:
    return sources.astype(np.int64) * MOST_SAMPLES + starts
