"""95% intervals over groups. Frames of one recording, or recordings of one speaker, are not independent."""

import numpy as np
from scipy import stats

TAIL = 0.025
MOST_BLOCKS = 200


def standard_error(values: np.ndarray, groups: np.ndarray) -> tuple[float, int]:
    """Give the cluster-robust standard error of the mean, and the number of groups."""
    residuals = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    count = len(residuals)
    return float(np.sqrt(count / max(count - 1, 1) * np.square(residuals).sum())) / len(values), count


def accuracy_interval(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Give Korn and Graubard's interval: Clopper and Pearson's, at the size that the groups are worth."""
    rate = float(correct.mean())
    error, count = standard_error(correct.astype(float), groups)
    if count < 2:
        return 0.0, 1.0
    if rate in (0, 1):
        size = float(count)
    else:
        few_groups = (stats.t.ppf(TAIL, len(correct) - 1) / stats.t.ppf(TAIL, count - 1)) ** 2
        size = min(rate * (1 - rate) / max(error**2, 1e-300) * float(few_groups), len(correct))
    hits = rate * size
    low = stats.beta.ppf(TAIL, hits, size - hits + 1) if rate > 0 else 0
    high = stats.beta.ppf(1 - TAIL, hits + 1, size - hits) if rate < 1 else 1
    return float(low), float(high)


def difference_interval(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Give Student's interval for the paired difference in accuracy on the same rows."""
    difference = first.astype(float) - second
    error, count = standard_error(difference, groups)
    if count < 2:
        return -1.0, 1.0
    mean, margin = float(difference.mean()), float(stats.t.ppf(1 - TAIL, count - 1)) * error
    return max(mean - margin, -1.0), min(mean + margin, 1.0)


def block_scores(correct: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give a value for each group, whose plain mean and standard error are those of the accuracy.

    So are those of the differences between two models' values, which lets stored results be compared in
    pairs. Beyond `MOST_BLOCKS` groups, a value is of a fixed random block of them.
    """
    distinct, numbers = np.unique(groups, return_inverse=True)
    blocks = (np.random.default_rng(0).permutation(len(distinct)) % MOST_BLOCKS)[numbers]
    residuals = np.bincount(blocks, correct - correct.mean())
    return correct.mean() + len(residuals) * residuals / len(correct)


def seeded_difference_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Give the interval of the difference between two settings, from `block_scores` as (seeds, blocks).

    The variance between the seeds' scores, pooled over both settings, is added to that between the blocks.
    The degrees of freedom are Satterthwaite's.
    """
    difference = first.mean(0) - second.mean(0)
    if len(difference) < 2:
        return -1.0, 1.0
    parts = [(difference.var(ddof=1) / len(difference), len(difference) - 1)]
    if freedom := len(first) + len(second) - 2:
        squares = sum(len(each) * each.mean(1).var() for each in (first, second))
        parts.append((squares / freedom * (1 / len(first) + 1 / len(second)), freedom))
    margin = 0.0
    if variance := sum(part for part, _ in parts):
        joint = 1 / sum((part / variance) ** 2 / count for part, count in parts)
        margin = float(stats.t.ppf(1 - TAIL, joint) * np.sqrt(variance))
    return max(float(difference.mean()) - margin, -1.0), min(float(difference.mean()) + margin, 1.0)


def balanced_accuracy(correct: np.ndarray, labels: np.ndarray) -> float:
    """Give the mean recall of the classes that occur."""
    index = np.unique(labels, return_inverse=True)[1]
    return float((np.bincount(index, correct) / np.bincount(index)).mean())


def macro_f1(guesses: np.ndarray, labels: np.ndarray) -> float:
    """Give the mean F1 score of the classes that occur in `labels`."""
    size = int(max(guesses.max(), labels.max())) + 1
    true, guessed, hits = (
        np.bincount(each, minlength=size) for each in (labels, guesses, labels[guesses == labels])
    )
    return float((2 * hits[true > 0] / (true + guessed)[true > 0]).mean())


def is_unbalanced(labels: np.ndarray) -> bool:
    """Say whether one class is over twice as common as another, so that accuracy alone would mislead."""
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.max() > 2 * counts.min())
