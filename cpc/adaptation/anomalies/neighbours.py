"""How far rows are from the normal ones nearest to them."""

from typing import NamedTuple

import numpy as np
import torch

NEIGHBOURS, QUERIES_AT_ONCE = 5, 1024
# Of the usual spread, added to each feature's, so that one that hardly varies is not blown up.
FLOOR = 0.1


class Places(NamedTuple):
    """Says where rows lie, so that none is found normal by its own neighbourhood."""

    groups: np.ndarray
    """A row that is not from the normal data has -1."""
    times: np.ndarray
    reaches: np.ndarray
    """A row ignores those of its group that are nearer in time than this."""

    def picked(self, rows: np.ndarray | slice) -> "Places":
        """Keep these rows."""
        return Places(*(each[rows] for each in self))


class Neighbours:
    """Holds normal rows (rows, dim), with each feature scaled by how much neighbours differ in it."""

    def __init__(self, x: np.ndarray, places: Places) -> None:
        self._mean, self._rows, self._places = x.mean(0), x, places
        self._rescale(x.std(0))
        # What follows from the rest, as a sensor's level does from its neighbours', then counts for more.
        some = slice(None, None, -(-len(x) // QUERIES_AT_ONCE))
        self._rescale(np.abs(self.residuals(x[some], places.picked(some))).mean(0) * self._scale)

    def residuals(self, x: np.ndarray, places: Places) -> np.ndarray:
        """Give each row's scaled difference (rows, dim) from the mean of its nearest normal rows."""
        found, own = [], self._places
        for first in range(0, len(x), QUERIES_AT_ONCE):
            some = slice(first, first + QUERIES_AT_ONCE)
            queries, (groups, times, reaches) = self._scaled(x[some]), places.picked(some)
            squares = torch.addmm(self._squares, queries, self._bank.T, alpha=-2)
            if (groups >= 0).any():
                is_near = (groups[:, None] == own.groups) & (
                    np.abs(times[:, None] - own.times) < reaches[:, None]
                )
                squares.masked_fill_(torch.from_numpy(is_near), torch.inf)
            nearest = squares.topk(min(NEIGHBOURS, len(self._bank) // 4 or 1), largest=False).indices
            found.append(queries - self._bank[nearest].mean(1))
        return torch.cat(found).numpy()

    def _rescale(self, spread: np.ndarray) -> None:
        self._scale = spread + FLOOR * spread.mean() + 1e-9
        self._bank = self._scaled(self._rows)
        self._squares = self._bank.square().sum(1)

    def _scaled(self, x: np.ndarray) -> torch.Tensor:
        return torch.from_numpy((x - self._mean) / self._scale).float()


class Scale(NamedTuple):
    """Puts measures (rows, measures) on one scale, where normal data has a median of 0 and 2.5% above 2."""

    median: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, normal: np.ndarray) -> "Scale":
        """Fit it to the measures of held-out normal rows."""
        median, high = np.quantile(np.log(normal + 1e-6), [0.5, 0.975], axis=0)
        return cls(median, (high - median) / 2 + 0.01)

    def __call__(self, measures: np.ndarray) -> np.ndarray:
        return (np.log(measures + 1e-6) - self.median) / self.spread
