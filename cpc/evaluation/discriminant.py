"""Linear discriminant analysis with a shrunk covariance.

It has a closed form, whose cost hardly depends on the number of classes. So it fits probes with many classes,
and it compares layers and poolings.
"""

import numpy as np
import torch
from torch import Tensor

from cpc.evaluation.logistic import Classifier, unit_scale

# The share of the covariance within classes that is replaced by a round one of the same size.
SHRINKAGES = (0.3, 0.03, 0.9, 0.002)


class Discriminant:
    """Holds training rows (rows, dim), prepared once for any shrinkage.

    Every class must occur in `labels`.
    """

    def __init__(self, features: Tensor, labels: Tensor, own_unit: Tensor | None = None) -> None:
        self._mean = features.mean(0)
        x = features - self._mean
        self._scale = unit_scale(self._mean, x.square().mean(0).sqrt(), own_unit)
        x *= self._scale
        counts = labels.bincount()
        self._priors = (counts.double() / len(labels)).log()
        self._means = x.new_zeros(len(counts), x.shape[1]).index_add_(0, labels, x) / counts[:, None]
        self._within = x.sub_(self._means[labels]).div_(len(x) ** 0.5)
        # With fewer rows than features, their own products are the smaller system.
        self._is_dual = len(x) < x.shape[1]
        self._products = (x @ x.T if self._is_dual else x.T @ x).double()
        self._variance = max(float(self._products.trace()) / x.shape[1], 1e-4)

    def fit(self, shrinkage: float) -> Classifier:
        """Give the classifier for this shrinkage."""
        ridge, means = shrinkage * self._variance / (1 - shrinkage), self._means.T
        system = self._products.clone()
        system.diagonal().add_(ridge)
        root = torch.linalg.cholesky(system)
        if self._is_dual:
            explained = torch.cholesky_solve((self._within @ means).double(), root)
            weights = (means - self._within.T @ explained.float()).double() / ridge
        else:
            weights = torch.cholesky_solve(means.double(), root)
        weights /= 1 - shrinkage
        intercept, plain = self._priors - (weights * means).sum(0) / 2, weights.T * self._scale
        return Classifier(plain, intercept - plain @ self._mean.double(), shrinkage, None)

    def fit_with_validation(self, features: Tensor, labels: Tensor) -> tuple[Classifier, float]:
        """Give the classifier that is most accurate on these rows, and that accuracy."""
        fits = [self.fit(shrinkage) for shrinkage in SHRINKAGES]
        accuracies = [float((fit.logits(features).argmax(1) == labels).double().mean()) for fit in fits]
        return fits[int(np.argmax(accuracies))], max(accuracies)
