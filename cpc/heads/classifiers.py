"""Four ways from labelled rows to a rule."""

import numpy as np
from scipy.optimize import minimize

from cpc.heads.calibration import log_softmax
from cpc.heads.classifier import Classifier, Rule, nearest_mean
from cpc.heads.ridge import RidgePath

# Ridge shrinks a rare class's score more than a common one's, so its targets are raised.
RARITY_POWER = 0.25


class Prototypes(Classifier):
    """The nearest class mean. Logits are negative squared distances."""

    def _solve(self, x: np.ndarray, shares: np.ndarray) -> Rule:
        return nearest_mean(x, shares)


class GaussianBayes(Classifier):
    """Class means from N(0, spread^2 I), and rows from N(mean, noise^2 I). None estimates a scale.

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
    """Bayesian ridge on one-hot targets. The evidence sets the penalty, from prototypes to least squares."""

    def _solve(self, x: np.ndarray, shares: np.ndarray) -> Rule:
        if len(x) == shares.shape[1]:  # One row a class says nothing about the directions of noise.
            return nearest_mean(x, shares)
        counts = shares.sum(1)
        path = RidgePath(x, shares / counts[:, None] * shares.sum(0) ** -RARITY_POWER, counts)
        weights = path.directions @ (path.posterior @ path.shrunk()).reshape(-1, shares.shape[1])
        return Rule(weights, path.target_mean - path.mean @ weights, np.zeros(shares.shape[1]))


class Logistic(Classifier):
    """Multinomial logistic regression. `C` is scikit-learn's, and suits rows of about unit length."""

    def __init__(self, C: float = 10.0, temperature: float | None = None) -> None:
        super().__init__(temperature)
        self.C = C

    def _solve(self, x: np.ndarray, shares: np.ndarray) -> Rule:
        counts, classes = shares.sum(1, keepdims=True), shares.shape[1]

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights, bias = flat[classes:].reshape(-1, classes), flat[:classes]
            logs = log_softmax(x @ weights + bias)
            errors = counts * np.exp(logs) - shares
            gradient = np.concatenate([errors.sum(0), (x.T @ errors + weights / self.C).ravel()])
            return np.square(weights).sum() / (2 * self.C) - (shares * logs).sum(), gradient

        start = np.zeros((x.shape[1] + 1) * classes)
        best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
        return Rule(best[classes:].reshape(-1, classes), best[:classes], np.zeros(classes))
