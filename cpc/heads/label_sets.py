"""The head for items with several labels."""

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, softmax

from cpc.heads.calibration import folds
from cpc.heads.ridge import RidgePath

# A class's logit is a slope times its ridge estimate, less a threshold. These are the likely values of both,
# and each step of the grid is half a deviation from them.
USUAL_SLOPE, USUAL_THRESHOLD, STEPS = 8.0, 0.5, np.linspace(-3, 3, 13)
MOST_CALIBRATING_ANSWERS = 20_000


class LabelSetRidge:
    """Fits Bayesian ridge to whether each class is present. Each class has a probability of its own."""

    def fit(self, x: np.ndarray, is_of: np.ndarray, groups: Any = None) -> Self:
        """Fit vectors (rows, dim) to (rows, classes). Rows of one of the `groups` are held out together."""
        weights, bias = _ridge(x, is_of)
        estimates, truth = [np.zeros(0)], [np.zeros(0, bool)]
        for held in folds(np.unique(is_of, axis=0, return_inverse=True)[1].ravel(), groups):
            if (~held).sum() > 1:
                own, seen = _ridge(x[~held], is_of[~held]), is_of[~held].any(0)
                estimates.append((x[held] @ own[0] + own[1])[:, seen].ravel())
                truth.append(is_of[held][:, seen].ravel())
        slope, threshold = _calibration(np.concatenate(estimates), np.concatenate(truth))
        self.coef_, self.intercept_ = slope * weights.T, slope * (bias - threshold)
        return self

    def predict_log_proba(self, x: np.ndarray) -> np.ndarray:
        """Give log probabilities (rows, classes)."""
        return log_expit(x @ self.coef_.T + self.intercept_)


def _ridge(x: np.ndarray, is_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return RidgePath(x.astype(float), is_of.astype(float), np.ones(len(x))).mean_fit()


def _calibration(estimates: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The posterior means of the slope and the threshold, which few rows move little."""
    some = np.random.default_rng(0).permutation(len(truth))[:MOST_CALIBRATING_ANSWERS]
    logs, thresholds = np.log(USUAL_SLOPE) + STEPS / 2, USUAL_THRESHOLD + STEPS / 8
    margins = (estimates[some] - thresholds[:, None]) * np.where(truth[some], 1, -1)
    evidence = np.stack([log_expit(slope * margins).sum(1) for slope in np.exp(logs)])
    posterior = softmax(evidence - (STEPS[:, None] ** 2 + STEPS**2) / 2)
    return float(np.exp(posterior.sum(1) @ logs)), float(posterior.sum(0) @ thresholds)
