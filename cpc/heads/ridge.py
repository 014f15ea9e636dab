"""Bayesian ridge regression. The penalty is integrated out: with few rows, its best value is too sure."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from cpc.heads.calibration import log_softmax
from encoders.errors import InputError

# Times a row's mean squared length. All are equally likely beforehand.
PENALTIES = np.logspace(-4, 2, 19)


class RidgePath:
    """Holds the fits of targets (rows, outputs) for every penalty, with a flat prior on the intercept."""

    def __init__(self, x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> None:
        self.rows, roots = counts.sum(), np.sqrt(counts)[:, None]
        self.mean, self.target_mean = counts @ x / self.rows, counts @ y / self.rows
        x, y = (x - self.mean) * roots, (y - self.target_mean) * roots
        if len(x) < x.shape[1] / 2:
            _, lengths, directions = np.linalg.svd(x, full_matrices=False)
            self.squares, self.directions = lengths**2, directions.T
        else:
            self.squares, self.directions = np.linalg.eigh(x.T @ x)
        self.penalties = PENALTIES * (self.squares.sum() / self.rows or 1)
        self._aligned = self.directions.T @ (x.T @ y)
        explained = np.square(self._aligned).sum(1) / (self.squares + self.penalties[:, None])
        self.residuals = np.maximum(np.square(y).sum() - explained.sum(1), 1e-300)
        volumes = np.log1p(self.squares / self.penalties[:, None]).sum(1)
        evidence = -y.shape[1] / 2 * (volumes + (self.rows - 1) * np.log(self.residuals))
        self.posterior = np.exp(log_softmax(evidence))

    def shrunk(self) -> np.ndarray:
        """Give the weights for every penalty, as (penalties, directions * outputs)."""
        weights = self._aligned / (self.squares + self.penalties[:, None])[..., None]
        return weights.reshape(len(self.penalties), -1)

    def mean_fit(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the posterior mean of the weights (dim, outputs), and the intercepts."""
        weights = self.directions @ (self.posterior @ self.shrunk()).reshape(-1, len(self.target_mean))
        return weights, self.target_mean - self.mean @ weights


class BayesianRidge(RegressorMixin, BaseEstimator):
    """Predicts a Student's t distribution for each row.

    head = cpc.heads.BayesianRidge().fit(vectors, ages)
    low, high = head.predict_interval(new_vectors, coverage=0.9).T
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit vectors (rows, dim) to one number each."""
        x, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        if len(x) < 2:
            raise InputError("Regression needs two labelled rows, and got 1 sample.")
        path = RidgePath(x, y[:, None], np.ones(len(x)))
        self.mean_, self.target_mean_, self.directions_ = path.mean, path.target_mean, path.directions
        self.squares_, self.penalties_, self.weights_ = path.squares, path.penalties, path.shrunk()
        self.posterior_, self.noises_ = path.posterior, path.residuals / (len(x) - 1)
        self.rows_ = np.array([len(x)])
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's mean."""
        return self._predictive(X)[0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Give the ends of each row's central interval, as (rows, 2)."""
        mean, scale = self._predictive(X)
        return mean[:, None] + scale[:, None] * np.array(stats.t.interval(coverage, self.rows_[0] - 1))

    def _predictive(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        return predictive(vars(self), validate_data(self, X, dtype=np.float64, reset=False))


def predictive(fitted: Mapping[str, Any], x: Any) -> tuple[Any, Any]:
    """Give each row's mean and scale, from a `BayesianRidge`'s attributes, as NumPy's arrays or torch's."""
    x, penalties, posterior = x - fitted["mean_"], fitted["penalties_"], fitted["posterior_"][:, None]
    along = x @ fitted["directions_"]
    across = ((x**2).sum(1) - (along**2).sum(1)).clip(0)
    doubt = along**2 @ (1 / (fitted["squares_"][:, None] + penalties))
    variances = fitted["noises_"] * (1 + 1 / fitted["rows_"] + doubt + across[:, None] / penalties)
    mean = (means := along @ fitted["weights_"].T) @ posterior
    return mean[:, 0] + fitted["target_mean_"], ((variances + (means - mean) ** 2) @ posterior)[:, 0] ** 0.5
