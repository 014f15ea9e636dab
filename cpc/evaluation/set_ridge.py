"""The probe of items with several labels: ridge regression on whether each class is present."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from cpc.evaluation.logistic import Classifier, unit_scale
from cpc.evaluation.precision import mean_precision

# For features of unit variance. On a tie, the earlier and larger one is taken.
PENALTIES = tuple(10.0**exponent for exponent in range(2, -5, -1))

Chunks = Callable[[], Iterator[Tensor]]
"""Yields the training rows in pieces, as often as it is asked."""


class SetRidge:
    """Holds training rows, prepared once for any penalty. Unless they are few, they stay on disk."""

    def __init__(self, chunks: Chunks, is_of: Tensor, own_unit: Tensor | None = None) -> None:
        rows, self._shares = len(is_of), is_of.double().mean(0)
        self._mean = torch.stack([x.double().sum(0) for x in chunks()]).sum(0) / rows
        variance = torch.stack([(x - self._mean).square().sum(0) for x in chunks()]).sum(0) / rows
        self._scale, dim = unit_scale(self._mean, variance.sqrt(), own_unit), len(variance)
        standardised = ((x - self._mean) * self._scale for x in chunks())
        if rows < dim:  # The rows' own products are then the smaller system.
            x = torch.cat(list(standardised))
            self._squares, vectors = torch.linalg.eigh(x @ x.T / rows)
            self._back, self._aligned = x.T @ vectors, vectors.T @ (is_of.double() - self._shares) / rows
            return
        products, crossed, done = self._mean.new_zeros(dim, dim), self._mean.new_zeros(dim, is_of.shape[1]), 0
        for x in standardised:
            products += x.T @ x / rows
            crossed += x.T @ is_of[done : done + len(x)].double() / rows
            done += len(x)
        self._squares, self._back = torch.linalg.eigh(products)
        self._aligned = self._back.T @ crossed

    def fit(self, penalty: float) -> Classifier:
        """Give the classifier for this penalty. Its logits estimate each class's probability."""
        weights = (self._back @ (self._aligned / (self._squares[:, None] + penalty))).T * self._scale
        return Classifier(weights, self._shares - weights @ self._mean, penalty, None)

    def fit_with_validation(self, chunks: Chunks, is_of: Tensor) -> tuple[Classifier, float]:
        """Give the classifier with the highest mean average precision on these rows, and that."""
        fits = [self.fit(penalty) for penalty in PENALTIES]
        scores = [mean_precision(answers(fit, chunks), is_of.numpy()) for fit in fits]
        return fits[int(np.argmax(scores))], max(scores)


def answers(classifier: Classifier, chunks: Chunks) -> np.ndarray:
    """Give the scores (rows, classes)."""
    return torch.cat([classifier.logits(x) for x in chunks()]).numpy()
