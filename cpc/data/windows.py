"""Batches of windows from recordings of any kind."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cpc.data.corpus import Corpus
from cpc.data.resident import Flat
from cpc.data.sampler import Cutter, HostBatch, left_to_device
from cpc.runtime.cores import worker_count


class Weights(NamedTuple):
    """Says how likely the moments of a corpus are to be drawn."""

    values: np.ndarray
    """One number for each `block` samples of each recording, and one for its shorter end."""
    block: int

    def of(self, corpus: Corpus, numbers: np.ndarray) -> "Weights":
        """Keep the weights of the corpus's recordings that have these rising numbers."""
        counts = -(-corpus.recordings.lengths // self.block)
        return Weights(self.values[np.isin(np.arange(len(counts)), numbers).repeat(counts)], self.block)


class WindowSampler:
    """Draws windows, evenly or by their `weights`."""

    reads_own_rows = True

    def __init__(self, corpus: Corpus, window: int, hop: int, weights: Weights | None = None) -> None:
        self._corpus, self._window, self._hop = corpus, window, hop
        own = corpus.recordings
        self._lengths, self._sources, self._starts = own.lengths, own.sources, own.starts
        self._groups = np.unique(own.groups, return_inverse=True)[1]
        self._source_ids = np.concatenate([[0], np.cumsum(np.array(corpus.samples.lengths) // hop + 2)])
        # All recordings end to end, group by group: a random moment on that line picks by duration.
        self._order = np.argsort(self._groups, kind="stable")
        self._ends = self._lengths[self._order].cumsum()
        self._group_edges = np.concatenate([[0], np.bincount(self._groups, self._lengths).cumsum()]).astype(
            int
        )
        self._weighted = None if weights is None else self._weigh(weights)

    @property
    def problems(self) -> dict[int, str]:
        """These are the faults that reading has met so far."""
        return self._corpus.samples.problems

    def add_problems(self, problems: dict[int, str]) -> None:
        self._corpus.samples.add_problems(problems)

    @property
    def epoch(self) -> float:
        """This is how many windows cover the corpus once."""
        return float(np.maximum(self._lengths / self._window, 1).sum())

    def pieces(self) -> list[np.ndarray]:
        """Give what a device must hold to cut the windows itself, or nothing where it cannot."""
        return [] if self._flat is None else self._flat.pieces

    @cached_property
    def _flat(self) -> Flat | None:
        return self._corpus.samples.flat()

    def draw(
        self,
        rng: np.random.Generator,
        size: int,
        per_group: int = 1,
        rows: Sequence[int] | None = None,
        cutter: Cutter = "host",
    ) -> HostBatch:
        """Draw random windows, in runs of `per_group` that share a group. Only `rows` are read, if given."""
        chosen, _, moments = self._draw_moments(rng, size, per_group)
        if self._weighted is None:
            return self._cut(chosen, self._anywhere(chosen, rng), rows, cutter)
        offsets = np.minimum(moments - self._window // 2, self._lengths[chosen] - self._window)
        return self._cut(chosen, offsets.clip(0), rows, cutter)

    def spread(self, rng: np.random.Generator, size: int) -> HostBatch:
        """Draw windows from as many different recordings as there are, in random order."""
        chosen = np.resize(rng.permutation(len(self._lengths)), size)
        return self._cut(chosen, self._anywhere(chosen, rng), None, "host")

    def _draw_moments(
        self, rng: np.random.Generator, size: int, per_group: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Recordings, where each starts on the line, and a moment within each."""
        firsts = self._moments(rng, 0, self._ends[-1], -(-size // per_group))
        groups = self._groups[self._order[self._place(firsts)]].repeat(per_group)[:size]
        moments = self._moments(rng, self._group_edges[groups], self._group_edges[groups + 1], size)
        chosen = self._order[places := self._place(moments)]
        origins = self._ends[places] - self._lengths[chosen]
        return chosen, origins, moments - origins

    def _weigh(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """The edges of the blocks on the line, and the total weight up to each."""
        own = -(-self._lengths // weights.block)
        counts = own[self._order]
        within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        starts = (self._ends - self._lengths[self._order]).repeat(counts) + within * weights.block
        edges = np.append(starts, self._ends[-1]).astype(float)
        ordered = weights.values[(own.cumsum() - own)[self._order].repeat(counts) + within].astype(float)
        # The floor keeps the total rising, so that it can be inverted even where all is silent.
        floored = np.maximum(ordered, max(1e-6 * ordered.mean(), 1e-200))
        return edges, np.concatenate([[0], (floored * np.diff(edges)).cumsum()])

    def _moments(
        self, rng: np.random.Generator, low: np.ndarray | int, high: np.ndarray, count: int
    ) -> np.ndarray:
        if self._weighted is None:
            return rng.integers(low, high, count)
        edges, totals = self._weighted
        drawn = rng.uniform(np.interp(low, edges, totals), np.interp(high, edges, totals), count)
        return np.interp(drawn, totals, edges).astype(int).clip(low, high - 1)

    def _place(self, moments: np.ndarray) -> np.ndarray:
        return self._ends.searchsorted(moments, "right")

    def _anywhere(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(np.maximum(self._lengths[chosen] - self._window, 0) + 1)

    def _width(self, lengths: np.ndarray) -> int:
        """Short clips need not fill the whole window, but few different shapes should occur."""
        quarter = -(-self._window // 4)
        return min(-(-int(lengths.max()) // quarter) * quarter, self._window)

    def _cut(
        self, chosen: np.ndarray, offsets: np.ndarray, rows: Sequence[int] | None, cutter: Cutter
    ) -> HostBatch:
        return self._stretches(chosen, offsets, np.minimum(self._lengths[chosen], self._window), rows, cutter)

    def _stretches(
        self,
        chosen: np.ndarray,
        offsets: np.ndarray,
        lengths: np.ndarray,
        rows: Sequence[int] | None,
        cutter: Cutter,
    ) -> HostBatch:
        sources = self._sources[chosen]
        starts, places = self._starts[chosen] + offsets, None
        shape = (len(chosen), self._width(lengths), self._corpus.samples.channels)
        if cutter == "device":
            assert self._flat is not None
            first, scales = self._flat.starts[sources] + starts * shape[2], self._flat.scales[sources]
            x, places = left_to_device(shape, starts=first, lengths=lengths, scales=scales)
        else:
            x = np.zeros(shape, self._corpus.samples.dtype)
            # Every rank's ids name the tokens of all rows.
            self._fill(
                x, sources, starts, lengths, range(len(x)) if rows is None or x.dtype.kind != "f" else rows
            )
        first_ids = self._source_ids[sources] + (starts + self._hop // 2) // self._hop
        return HostBatch(x, lengths, sources, self._groups[chosen], first_ids, places, starts=starts)

    def _fill(
        self, x: np.ndarray, sources: np.ndarray, starts: np.ndarray, lengths: np.ndarray, rows: Sequence[int]
    ) -> None:
        def fill(row: int) -> None:
            x[row, : lengths[row]] = self._corpus.samples.read(int(sources[row]), starts[row], lengths[row])

        if self._corpus.samples.decodes:
            # Each window is then decoded, which libsndfile does without holding the interpreter.
            with ThreadPoolExecutor(worker_count()) as pool:
                list(pool.map(fill, rows))
        else:
            list(map(fill, rows))
