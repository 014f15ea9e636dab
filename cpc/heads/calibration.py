"""Make probabilities honest with rows that the fit did not see."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

FOLDS = 5
# One fold of so many rows settles a temperature.
PLENTY_OF_ROWS = 1000
# The prior on the logarithm of the sharpness, in its own deviations.
PRIOR_DEVIATION, GRID = 1.0, np.linspace(-5, 3, 41)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Turn logits into log probabilities along the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def sharpness(logits: np.ndarray, truth: np.ndarray, guess: float) -> float:
    """Find the factor on held-out logits that suits them, as a posterior mean. Few rows move it little."""
    factors = guess * np.exp(PRIOR_DEVIATION * GRID)
    evidence = -(GRID**2) / 2
    for first in range(0, len(truth), 256):
        own, right = logits[first : first + 256], truth[first : first + 256]
        evidence = evidence + log_softmax(factors[:, None, None] * own)[:, np.arange(len(own)), right].sum(1)
    return float(np.exp(np.exp(log_softmax(evidence)) @ np.log(factors)))


def folds(strata: np.ndarray, groups: np.ndarray | None, count: int = FOLDS) -> Iterator[np.ndarray]:
    """Yield a mask of the rows that each fold holds out.

    Groups stay whole, and are dealt out from the rarest class on.
    """
    _, kinds, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    order = np.lexsort([kinds, sizes[kinds]])
    numbers = np.empty(len(strata), int)
    numbers[order] = np.arange(len(order)) if groups is None else pd.factorize(groups[order])[0]
    count = min(count, numbers.max() + 1)
    return (numbers % count == fold for fold in range(count if count > 1 else 0))


def held_out_logits(
    numbers: np.ndarray, groups: Any, answer: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Give cross-validated logits, with their true classes.

    `answer` gets the rows to fit, their classes from 0, and the rows to score.
    """
    logits, truth = [np.zeros((0, numbers.max() + 1))], [numbers[:0]]
    # If each class is a group of its own, no group can be held out.
    for grouping in (None,) if groups is None else (np.asarray(groups), None):
        for held in islice(folds(numbers, grouping), 1 if len(numbers) >= PLENTY_OF_ROWS else None):
            known, own = np.unique(numbers[~held], return_inverse=True)
            if len(known) > 1 and (scored := held & np.isin(numbers, known)).any():
                logits.append(np.full((scored.sum(), numbers.max() + 1), -np.inf))
                logits[-1][:, known] = answer(~held, own, scored)
                truth.append(numbers[scored])
        if len(truth) > 1:
            break
    return np.vstack(logits), np.concatenate(truth)
