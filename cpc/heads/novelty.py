"""How unlike every class an input is, and where "none of these" begins."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from cpc.heads.normaliser import Normaliser

MOST_DIRECTIONS, MOST_ANCHORS = 128, 1000
# It keeps an example's distance from itself above rounding.
LEAST_SQUARE = 1e-3
# Of the mean variance within the classes, along the directions that are kept.
FLOOR = 0.5
# An unlabelled item is taken to be of the classes up to so many deviations above the held-out ones.
PLAUSIBLE = 3.0
LEAST_SCORES = 4


class Novelty(NamedTuple):
    """Multiplies two distances. Its arrays may be NumPy's or torch's.

    One is Mahalanobis's to the nearest class (Lee et al. 2018), which finds input of another sort. The other
    is to the nearest example in direction (Sun et al. 2022), which finds input that stirs few features, such
    as silence. Centred, that would pass for an average item.
    """

    damping: Any
    """(dim, directions): it takes away most of what varies within the classes."""
    means: Any
    """(classes, dim)."""
    origin: Any
    """It is where features of zero lie after normalising."""
    anchors: Any
    """These are the directions from there to some examples."""

    @classmethod
    def of(cls, plain: np.ndarray, y: np.ndarray, normaliser: Normaliser) -> "Novelty":
        """Fit it to plain vectors (rows, dim) and their class numbers. It then takes normalised ones."""
        x, numbers = normaliser(plain, False), np.unique(y, return_inverse=True)[1]
        means = np.stack([x[numbers == number].mean(0) for number in range(numbers.max() + 1)])
        # Each class gives its first rows before any gives its next, so a rare one keeps all of its own.
        some = np.argsort(pd.Series(numbers).groupby(numbers).cumcount().to_numpy(), kind="stable")[
            :MOST_ANCHORS
        ]
        within, count = x[some] - means[numbers[some]], min(MOST_DIRECTIONS, x.shape[1])
        variances, mixes = (each[..., ::-1][..., :count] for each in np.linalg.eigh(within @ within.T))
        damping = within.T @ mixes / np.sqrt(variances.clip(0) + FLOOR * variances.clip(0).mean() + 1e-12)
        origin = -normaliser.mean / normaliser.scale
        return cls(damping, means, origin, _unit(x[some] - origin).astype(np.float32))

    def to_classes(self, x: Any) -> Any:
        """Give each row's distance to each class, as (rows, classes)."""
        squares = _squared_distances(x, self.means)
        return (squares - _squared_distances(x @ self.damping, self.means @ self.damping)).clip(1e-12) ** 0.5

    def __call__(self, x: Any, least: Callable[[Any, int], Any] = np.amin) -> Any:
        """Give each row's novelty. `least` is that of the arrays' library."""
        to_examples = least(2 - 2 * _unit(x - self.origin) @ self.anchors.T, 1).clip(0)
        return least(self.to_classes(x), 1) * (to_examples + LEAST_SQUARE) ** 0.5


def _unit(x: Any) -> Any:
    return x / ((x * x).sum(1) ** 0.5).clip(1e-12)[:, None]


def _squared_distances(first: Any, second: Any) -> Any:
    return (first * first).sum(1)[:, None] - 2 * first @ second.T + (second * second).sum(1)


def novelty_limit(held_out: np.ndarray, unlabelled: np.ndarray, keep: float) -> float | None:
    """Find the distance below which the share `keep` of the classes' items lies, or None with too few rows.

    Unlabelled items show how new data differs from the labelled. They may be anything, so they count only if
    they are near the held-out ones, and at most as much as those. Few rows cannot show a tail, so the limit
    is at least that of a log-normal distribution.
    """
    logs, others = np.log(held_out), np.log(unlabelled)
    if len(logs) >= LEAST_SCORES:
        others = others[others <= logs.mean() + PLAUSIBLE * logs.std(ddof=1)][: len(logs)]
    if len(logs := np.concatenate([logs, others])) < LEAST_SCORES or keep == 1:
        return None
    reach = stats.t.ppf(keep, len(logs) - 1) * (1 + 1 / len(logs)) ** 0.5
    return float(np.exp(max(logs.mean() + reach * logs.std(ddof=1), np.quantile(logs, keep))))
