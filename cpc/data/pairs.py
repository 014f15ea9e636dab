"""Pairs of windows from one recording that share no sample, for prediction at a slow time scale."""

from collections.abc import Sequence

import numpy as np

from cpc.data.corpus import Corpus
from cpc.data.dataset import ItemSampler
from cpc.data.sampler import Cutter, HostBatch
from cpc.data.windows import Weights, WindowSampler

# A window's centre lies at most so many windows from the cut. Further apart, the source may have changed.
REACH_WINDOWS = 4


class PairSampler(WindowSampler):
    """Cuts a recording at a random moment, and draws one window before the cut and one after it.

    The cut and both windows follow the weights, so a lone sound is divided between the two. A window ends
    early where its side is short. A recording with no room for two of `shortest` samples gives no pair.
    """

    def __init__(
        self, corpus: Corpus, window: int, hop: int, shortest: int, weights: Weights | None = None
    ) -> None:
        super().__init__(corpus, window, hop, weights)
        self._shortest = shortest
        # A sound at a recording's very start is worth a short window. Otherwise padding is only waste.
        self._margin = window if weights is None else window // 4

    def draw(
        self,
        rng: np.random.Generator,
        size: int,
        per_group: int = 1,
        rows: Sequence[int] | None = None,
        cutter: Cutter = "host",
    ) -> HostBatch:
        """Draw windows in which rows 2i and 2i + 1 are a pair, the earlier one first."""
        chosen, origins, moments = self._draw_moments(rng, -(-size // 2), -(-per_group // 2))
        totals, origins = self._lengths[chosen], origins[:, None]
        sides = _sides(totals, moments, self._margin, self._shortest)
        near = _near_the_cut(sides, self._window) + origins[..., None]
        centres = self._moments(rng, near[..., 0].ravel(), near[..., 1].ravel(), 2 * len(chosen))
        offsets, lengths = _within(sides, centres.reshape(-1, 2) - origins, self._window)
        batch = self._stretches(
            chosen.repeat(2)[:size], offsets.ravel()[:size], lengths.ravel()[:size], rows, cutter
        )
        return batch._replace(partners=_partners(totals >= 2 * self._shortest, size))

    def _width(self, lengths: np.ndarray) -> int:
        return self._window


class ItemPairSampler(ItemSampler):
    """Does the same for a large Dataset, whose items are read once for each pair."""

    def __init__(self, corpus: Corpus, window: int, hop: int, least: int, shortest: int) -> None:
        super().__init__(corpus, window, hop, least)
        self._shortest = shortest

    def draw(
        self,
        rng: np.random.Generator,
        size: int,
        per_group: int = 1,
        rows: Sequence[int] | None = None,
        cutter: Cutter = "host",
    ) -> HostBatch:
        """Draw windows in which rows 2i and 2i + 1 are a pair, the earlier one first."""
        windows, has_room = [], []
        for first in self._draw_moments(rng, -(-size // 2), -(-per_group // 2))[0]:
            index, samples = self._long_enough(first)
            total = np.array([len(samples)])
            sides = _sides(total, rng.integers(total), self._window, self._shortest)
            near = _near_the_cut(sides, self._window)
            offsets, lengths = _within(sides, rng.integers(near[..., 0], near[..., 1]), self._window)
            for offset, length in zip(offsets[0], lengths[0], strict=True):
                windows.append((index, offset, samples[offset : offset + length].copy()))
            has_room.append(len(samples) >= 2 * self._shortest)
        return self._stacked(windows[:size])._replace(partners=_partners(np.array(has_room), size))

    def _width(self, lengths: np.ndarray) -> int:
        return self._window


def _sides(totals: np.ndarray, moments: np.ndarray, margin: int, shortest: int) -> np.ndarray:
    """(pairs, 2, 2): where each side starts and ends. With no room for a cut, both are the whole."""
    margins = np.minimum(margin, totals // 3).clip(shortest)
    cuts, has_room = moments.clip(margins, totals - margins), totals >= 2 * shortest
    edges = [np.zeros_like(totals), np.where(has_room, cuts, totals), cuts * has_room, totals]
    return np.stack(edges, 1).reshape(-1, 2, 2)


def _near_the_cut(sides: np.ndarray, window: int) -> np.ndarray:
    cuts = sides[:, :1, 1:]
    return sides.clip(cuts - REACH_WINDOWS * window, cuts + REACH_WINDOWS * window)


def _within(sides: np.ndarray, centres: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and lengths of the windows that lie nearest to these centres within their sides."""
    starts, ends = sides[..., 0], sides[..., 1]
    lengths = np.minimum(ends - starts, window)
    return (centres - window // 2).clip(starts, ends - lengths), lengths


def _partners(has_room: np.ndarray, size: int) -> np.ndarray:
    partners = (has_room[:, None] * [1, -1]).ravel()[:size]
    partners[size - size % 2 :] = 0
    return partners
