"""Batches of windows. A batch depends on its random generator alone, so nothing has to be replayed."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from cpc.data.cache_files import worker_count
from cpc.data.corpus import Corpus
from cpc.data.seeking import SeekingReader

T = TypeVar("T")


class Batch(NamedTuple):
    x: np.ndarray
    """(batch, time, channels), zero past each length; or uint8 images (batch, side, side, 3), of length 1."""
    lengths: np.ndarray
    sources: np.ndarray
    """The file that each window came from."""
    groups: np.ndarray
    first_ids: np.ndarray
    """Frame `t` of a window has the id `first_id + t`: the same moment has the same id in every batch."""


class WindowSampler:
    """`weights` has one number for each `window` samples of each recording, its shorter end included."""

    def __init__(self, corpus: Corpus, window: int, hop: int, weights: np.ndarray | None = None) -> None:
        self._corpus, self._window, self._hop = corpus, window, hop
        self._lengths = np.array([recording.length for recording in corpus.recordings])
        self._sources = np.array([recording.source for recording in corpus.recordings])
        self._starts = np.array([recording.start for recording in corpus.recordings])
        self._groups = np.unique([recording.group for recording in corpus.recordings], return_inverse=True)[1]
        self._source_ids = np.concatenate([[0], np.cumsum(np.array(corpus.samples.lengths) // hop + 2)])
        # All recordings end to end, group by group: a random moment on that line picks by duration.
        self._order = np.argsort(self._groups, kind="stable")
        self._ends = self._lengths[self._order].cumsum()
        self._group_edges = np.concatenate([[0], np.bincount(self._groups, self._lengths).cumsum()]).astype(
            int
        )
        self._weighted = None if weights is None else self._weigh(weights)

    def draw(
        self, rng: np.random.Generator, size: int, per_group: int = 1, rows: Sequence[int] | None = None
    ) -> Batch:
        """Random windows, in runs of `per_group` that share a group. Only `rows` are read, if given."""
        runs = -(-size // per_group)
        leaders = self._moments(rng, np.zeros(runs, int), np.full(runs, self._ends[-1]))
        groups = self._groups[self._order[self._place(leaders)]].repeat(per_group)[:size]
        moments = self._moments(rng, self._group_edges[groups], self._group_edges[groups + 1])
        chosen = self._order[places := self._place(moments)]
        if self._weighted is None:
            return self._cut(chosen, self._anywhere(chosen, rng), rows)
        offsets = moments - (self._ends[places] - self._lengths[chosen]) - self._window // 2
        return self._cut(chosen, np.minimum(offsets, self._lengths[chosen] - self._window).clip(0), rows)

    def spread(self, rng: np.random.Generator, size: int) -> Batch:
        """Windows from as many different recordings as there are, in random order."""
        chosen = np.resize(rng.permutation(len(self._lengths)), size)
        return self._cut(chosen, self._anywhere(chosen, rng), None)

    def _weigh(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The edges of the blocks on the line, and the total weight up to each."""
        by_recording = np.split(weights, np.cumsum(-(-self._lengths // self._window))[:-1])
        starts = [
            np.arange(end - self._lengths[i], end, self._window)
            for i, end in zip(self._order, self._ends, strict=True)
        ]
        edges = np.concatenate([*starts, self._ends[-1:]]).astype(float)
        ordered = np.concatenate([by_recording[index] for index in self._order]).astype(float)
        # The floor keeps the total rising, so that it can be inverted even where all is silent.
        floored = np.maximum(ordered, max(1e-6 * ordered.mean(), 1e-200))
        return edges, np.concatenate([[0], (floored * np.diff(edges)).cumsum()])

    def _moments(self, rng: np.random.Generator, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        if self._weighted is None:
            return rng.integers(low, high)
        edges, totals = self._weighted
        drawn = rng.uniform(np.interp(low, edges, totals), np.interp(high, edges, totals))
        return np.interp(drawn, totals, edges).astype(int).clip(low, high - 1)

    def _place(self, moments: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._ends, moments, side="right")

    def _anywhere(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(np.maximum(self._lengths[chosen] - self._window, 0) + 1)

    def _cut(self, chosen: np.ndarray, offsets: np.ndarray, rows: Sequence[int] | None) -> Batch:
        lengths = np.minimum(self._lengths[chosen], self._window)
        # Short clips need not fill the whole window, but few different shapes should occur.
        quarter = -(-self._window // 4)
        width = min(-(-lengths.max() // quarter) * quarter, self._window)
        x = np.zeros(
            (len(chosen), width, self._corpus.samples.channels),
            getattr(self._corpus.samples, "dtype", np.float32),
        )

        def fill(row: int) -> None:
            x[row, : lengths[row]] = self._corpus.read(
                self._corpus.recordings[chosen[row]], offsets[row], lengths[row]
            )

        # Without a cache each window is decoded, which libsndfile does without holding the interpreter.
        decodes = isinstance(self._corpus.samples, SeekingReader)
        with ThreadPoolExecutor(worker_count()) as pool:
            list((pool.map if decodes else map)(fill, range(len(chosen)) if rows is None else rows))
        sources = self._sources[chosen]
        nearest_frames = (self._starts[chosen] + offsets + self._hop // 2) // self._hop
        return Batch(x, lengths, sources, self._groups[chosen], self._source_ids[sources] + nearest_frames)


def prefetch(load: Callable[[int], T], steps: range) -> Generator[T, None, None]:
    """Read the next step's batch on a thread while this step trains, which hides a slow disk."""
    with ThreadPoolExecutor(1) as pool:
        pending = None
        for step in steps:
            current = pending or pool.submit(load, step)
            pending = pool.submit(load, step + steps.step) if step + steps.step in steps else None
            yield current.result()
