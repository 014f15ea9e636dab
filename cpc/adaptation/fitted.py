"""A fitted head, with all that turns its output into honest answers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cpc.heads.calibration import log_softmax
from cpc.heads.label_sets import LabelSetRidge
from cpc.heads.normaliser import Normaliser
from cpc.heads.novelty import Novelty

USUAL_COVERAGE = 0.9


@dataclass(frozen=True)
class Fitted:
    """Holds a fitted head, which takes a backbone's plain vectors. The rest comes from held-out rows."""

    normaliser: Normaliser
    head: Any
    calibration: float = 1.0
    """Multiplies the logits, or divides the intervals' widths."""
    to_unit_length: bool = True
    """Whether a classifier's vectors get unit length."""
    reliance: float = 1.0
    target_mean: float = 0.0
    """A regression goes the share `reliance` of the way from the targets' mean to the head's estimate."""
    novelty: Novelty | None = None
    novelty_limit: float = 1.0

    def log_probabilities(self, x: np.ndarray) -> np.ndarray:
        """Give (rows, classes) log probabilities, in the order of the head's `classes_`."""
        logs = self.head.predict_log_proba(self.normaliser(x, self.to_unit_length))
        return logs if isinstance(self.head, LabelSetRidge) else log_softmax(self.calibration * logs)

    def estimates(self, x: np.ndarray, coverage: float = USUAL_COVERAGE) -> np.ndarray:
        """Give (rows, 3): the mean, and the ends of the interval."""
        mean = self.head.predict(x := self.normaliser(x, False))[:, None]
        reach = (self.head.predict_interval(x, coverage) - mean) / self.calibration
        mean = self.target_mean + self.reliance * (mean - self.target_mean)
        return np.hstack([mean, mean + reach])

    def novelties(self, x: np.ndarray) -> np.ndarray:
        """Give each row's distance from the classes, on a scale where unknown begins above 1."""
        if self.novelty is None:
            return np.zeros(len(x))
        return self.novelty(self.normaliser(x, False)) / self.novelty_limit


def interval_calibration(estimates: np.ndarray, truth: np.ndarray) -> float:
    """Find the divisor of the intervals, at most 1, that covers the usual share of these rows."""
    mean, low, high = estimates.T
    widths = np.where(truth > mean, high - mean, mean - low)
    # A fit on constant targets has intervals of no width, which no factor can mend.
    counts = widths > 1e-3 * np.abs(truth - mean)
    reach = np.abs(truth - mean)[counts] / widths[counts]
    return float(1 / max(1, np.quantile(reach, USUAL_COVERAGE))) if counts.any() else 1.0
