"""N-way K-shot episodes. A support and its queries never share a group."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from encoders.errors import InputError
from encoders.messages import counted

# Without a test split, each episode keeps this share of the groups from its support, if it can.
QUERY_SHARE, ATTEMPTS = 0.25, 50


class Episode(NamedTuple):
    """Holds the rows that are learned from, and those that are scored."""

    support: np.ndarray
    queries: np.ndarray


class TooFew(InputError):
    """The data has too few labels for this number of shots."""

    pass


class Episodes:
    """Draws episodes from the `usable` rows. If any is in the test split, those are the queries.

    `y` holds class numbers, or (rows, classes) for several labels. A row may then serve several classes.
    """

    def __init__(
        self, y: np.ndarray, classes: list[str], groups: np.ndarray, is_test: np.ndarray, usable: np.ndarray
    ) -> None:
        self.classes, self._groups, self.has_test = classes, groups, bool((is_test & usable).any())
        supports = usable & ~np.isin(groups, groups[is_test])
        queries = usable & is_test if self.has_test else usable
        self._supports, self._queries = (
            [np.flatnonzero(each & (y[:, c] if y.ndim == 2 else y == c)) for c in range(len(classes))]
            for each in (supports, queries)
        )

    def draw(self, shots: int | None, ways: int, queries: int, count: int, seed: int) -> list[Episode]:
        """Draw `count` episodes. If `shots` is None, each takes all labels."""
        fewest = int(np.argmin(list(map(len, self._supports))))
        if (size := len(self._supports[fewest])) < (shots or 1):
            where = " outside the test split and its groups (--group)" * self.has_test
            raise TooFew(
                f"The class {self.classes[fewest]} has {counted(size, 'labelled item')}{where}, too few for "
                f"--shots {shots or 'all'}. Label more, or give fewer --shots."
            )
        rng = np.random.default_rng([seed, shots or 0])
        return [self._one(shots, ways, queries, rng) for _ in range(count)]

    def _one(self, shots: int | None, ways: int, most: int, rng: np.random.Generator) -> Episode:
        for _ in range(ATTEMPTS):
            classes, count = rng.permutation(len(self.classes))[:ways], self._groups.max() + 1
            # Groups that are meant for the queries are taken last, and in one order by all classes.
            rank = (
                np.zeros(count)
                if self.has_test
                else (rng.permutation(count) + 1 - (1 - QUERY_SHARE) * count).clip(0)
            )
            support = []
            for rows in (self._supports[each] for each in classes):
                order = np.lexsort([rng.random(len(rows)), rank[self._groups[rows]]])
                support.append(rows[order[: shots or max(1, int((rank[self._groups[rows]] == 0).sum()))]])
            is_free = np.ones(count, bool)
            is_free[self._groups[np.concatenate(support)]] = False
            found = [
                rng.permutation(rows[is_free[self._groups[rows]]])[:most]
                for rows in (self._queries[c] for c in classes)
            ]
            lacking = [each for each, rows in zip(classes, found, strict=True) if not len(rows)]
            if not lacking:
                return Episode(*(pd.unique(np.concatenate(each)) for each in (support, found)))
        raise TooFew(
            f"With --shots {shots or 'all'}, the class {self.classes[lacking[0]]} has no item left to be "
            "scored on. Label it in more groups, give fewer --shots, or choose another --group."
        )
