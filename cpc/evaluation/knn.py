"""A classifier with no fit: the most similar training rows vote (Wu et al. 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.evaluation.sgd import standardisation
from cpc.features.store import FeatureStore
from cpc.runtime.console import track

COUNTS, TEMPERATURE = (1, 5, 20, 50, 200), 0.07


class Neighbours:
    """Classifies by the cosine of standardised features.

    The search is exact, and reads the store piece by piece.
    """

    def __init__(self, store: FeatureStore, labels: Tensor, train: range, count: int) -> None:
        self._store, self._labels, self._train, self.count = store, labels, train, min(count, len(train))
        self._mean, self._scale = (each.float() for each in standardisation(store, train))
        self.classes = int(labels[train.start : train.stop].max()) + 1

    def logits(self, features: Tensor) -> Tensor:
        """Give the votes (rows, classes) for features (rows, dim)."""
        return self.votes(*self.nearest(features))

    def nearest(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Give the similarities and labels of each row's neighbours, nearest first."""
        import faiss

        queries, best = (
            self._unit(features).numpy(),
            faiss.ResultHeap(len(features), self.count, keep_max=True),
        )
        for place, rows in self._store.chunks(self._train, 1 << 16):
            found = faiss.knn(
                queries, self._unit(rows).numpy(), min(self.count, len(rows)), faiss.METRIC_INNER_PRODUCT
            )
            best.add_result(found[0], found[1] + place.start)
        best.finalize()
        return torch.from_numpy(best.D), self._labels[torch.from_numpy(best.I)]

    def votes(self, similarities: Tensor, labels: Tensor) -> Tensor:
        """Add up the neighbours' weighted votes, as (rows, classes)."""
        weights = ((similarities - 1) / TEMPERATURE).exp()
        return weights.new_zeros(len(weights), self.classes).scatter_add_(1, labels, weights)

    def _unit(self, features: Tensor) -> Tensor:
        return F.normalize((features - self._mean).mul_(self._scale), dim=1)


def choose_neighbours(
    store: FeatureStore, labels: Tensor, train: range, val: range
) -> tuple[Neighbours, float]:
    """Give the classifier with the count of neighbours that does best on `val`, and its accuracy there."""
    voters, hits = Neighbours(store, labels, train, max(COUNTS)), dict.fromkeys(COUNTS, 0)
    for place, x in track(store.chunks(val), "Choosing the number of neighbours", None):
        similarities, near = voters.nearest(x)
        for count in COUNTS:
            hits[count] += int(
                (voters.votes(similarities[:, :count], near[:, :count]).argmax(1) == labels[place]).sum()
            )
    best = max(COUNTS, key=hits.__getitem__)
    voters.count = min(best, len(train))
    return voters, hits[best] / len(val)
