"""How good probabilities are."""

import numpy as np
from scipy import stats

from cpc.evaluation.intervals import TAIL, standard_error
from cpc.evaluation.precision import by_class

CONFIDENCE_BINS = 10
# A class that the fit never saw has the probability 0, whose loss would be infinite.
LEAST_LOG = -20.0


def marks(logs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Give (rows, 3): whether the best guess is right, the loss, and that guess's probability."""
    own = logs[np.arange(len(truth)), truth]
    return np.column_stack([logs.argmax(1) == truth, -own.clip(LEAST_LOG), np.exp(logs.max(1))])


def by_row(found: np.ndarray) -> dict[str, np.ndarray]:
    """Turn `marks` into values whose means are the scores.

    The calibration error is that of the best guess.
    """
    hits, losses, confidence = found.T
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    signs = np.sign(np.bincount(bins, hits - confidence))
    return {"accuracy": hits, "nll": losses, "calibration_error": signs[bins] * (hits - confidence)}


def two_way_interval(values: np.ndarray, episodes: np.ndarray, groups: np.ndarray) -> list[float] | None:
    """Give the 95% interval of a mean, over other supports and other query groups.

    More episodes do not make up for few groups.
    """
    (by_group, group_count), (by_episode, episode_count) = (
        standard_error(values, each) for each in (groups, episodes)
    )
    if group_count < 2:
        return None
    margin = np.hypot(
        by_group * stats.t.ppf(1 - TAIL, group_count - 1),
        by_episode * stats.t.ppf(1 - TAIL, max(1, episode_count - 1)),
    )
    return [float(values.mean() - margin), float(values.mean() + margin)]


def average_precisions(
    scores: np.ndarray, is_of: np.ndarray, classes: list[str], background: str | None
) -> dict[str, float]:
    """Give each class's average precision, from two arrays (rows, classes).

    Classes that do not occur are left out.
    """
    return {name: value for name, value in by_class(scores, is_of, classes).items() if name != background}
