"""Four ways from labelled rows to a rule."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from cpc.heads.classifier import Classifier, Rule, nearest_mean
from cpc.heads.ridge import RidgePath

# Ridge shrinks a rare class's score more than a common one's, so its targets are raised.
RARITY_POWER = 0.25
# An unlabelled row is repeated for each class that it may belong to, unless its share there is below this.
LEAST_SHARE = 1e-4


class Prototypes(Classifier):
    """Classifies by the nearest class mean. Logits are negative squared distances."""

    def _solve(self, x: np.ndarray, shares: np.ndarray) -> Rule:
        return nearest_mean(x, shares)


class GaussianBayes(Classifier):
    """Assumes class means from N(0, spread^2 I), and rows from N(mean, noise^2 I). None estimates a scale.

    With both scales and `temperature=1`, this is the exact posterior predictive.
    """

    def __init__(
        self, noise: float | None = None, spread: float | None = None, temperature: float | None = None
    ) -> None:
        super().__init__(temperature)
        self.noise, self.spread = noise, spread

    def _solve(self, x: np.ndarray, shares: np.ndarray) -> Rule:
        counts, sums, dim = shares.sum(0), shares.T @ x, self.n_features_in_
        squares, spare = shares.sum(1) @ np.square(x).sum(1), counts.sum() - len(counts)
        total = squares / (counts.sum() * dim) + 1e-300
        within = (squares - (np.square(sums).sum(1) / counts).sum()) / dim
        # One imagined row that puts half of the variance within classes keeps a single shot from 0 / 0.
        noise = (within + total / 2) / (spare + 1) if self.noise is None else self.noise**2
        spread = max(total - noise, total / 20) if self.spread is None else self.spread**2
        uncertainty = 1 / (1 / spread + counts / noise)
        means, variance = sums * (uncertainty / noise)[:, None], noise + uncertainty
        bias = -np.square(means).sum(1) / (2 * variance) - dim / 2 * np.log(variance)
        return Rule(means.T / variance, bias, -1 / (2 * variance))


class RidgeClassifier(Classifier):
    """Fits Bayesian ridge to one-hot targets.

    The evidence sets the penalty, from prototypes to least squares.
    """

    def _solve(self, x: np.ndarray, shares: np.ndarray) -> Rule:
        if len(x) == shares.shape[1]:  # One row a class says nothing about the directions of noise.
            return nearest_mean(x, shares)
        counts = shares.sum(1)
        path = RidgePath(x, shares / counts[:, None] * shares.sum(0) ** -RARITY_POWER, counts)
        return Rule(*path.mean_fit(), np.zeros(shares.shape[1]))


class Logistic(Classifier):
    """Fits multinomial logistic regression. `C` is scikit-learn's, and suits rows of about unit length."""

    def __init__(self, C: float = 10.0, temperature: float | None = None) -> None:
        super().__init__(temperature)
        self.C = C

    def _solve(self, x: np.ndarray, shares: np.ndarray) -> Rule:
        rows, classes = np.nonzero(shares > LEAST_SHARE)
        # For two classes, scikit-learn fits the difference of their weights, which the penalty counts double.
        is_binary = shares.shape[1] == 2
        with warnings.catch_warnings(action="ignore"):  # One row a class looks like regression to it.
            fit = LogisticRegression(C=self.C * (1 + is_binary), max_iter=200)
            fit.fit(x[rows], classes, shares[rows, classes])
        spread = np.array([[-0.5, 0.5]]) if is_binary else np.eye(shares.shape[1])
        return Rule(fit.coef_.T @ spread, fit.intercept_ @ spread, np.zeros(shares.shape[1]))
