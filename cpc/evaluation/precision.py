"""Mean average precision, for items with several labels, with what its intervals need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import digamma

from cpc.evaluation.comparison import accuracy_verdict, gain
from cpc.evaluation.intervals import difference_interval

METRIC = "mean_average_precision"
JACKKNIFE_BLOCKS = 40


def precisions_at(scores: np.ndarray, is_of: np.ndarray) -> np.ndarray:
    """Give (rows, classes): the precision among the rows that score at least as high as each."""
    found = np.empty(scores.shape)
    for number, (own, truth) in enumerate(zip(scores.T, is_of.T, strict=True)):
        order = np.argsort(-own, kind="stable")
        reached = np.searchsorted(-own[order], -own, "right")
        found[:, number] = truth[order].cumsum()[reached - 1] / reached
    return found


def class_precisions(scores: np.ndarray | None, is_of: np.ndarray) -> np.ndarray:
    """Give each class's average precision, or NaN if it does not occur.

    Without scores, it is what a random order can expect, which among few rows exceeds the class's share.
    """
    rows, counts = len(is_of), is_of.sum(0).astype(float)
    counts[counts == 0] = np.nan
    if scores is not None:
        return (precisions_at(scores, is_of) * is_of).sum(0) / counts
    harmonic = digamma(rows + 1) + np.euler_gamma
    return (counts - 1 + (rows - counts) * harmonic / rows) / (rows - 1) if rows > 1 else counts


def mean_precision(scores: np.ndarray | None, is_of: np.ndarray) -> float:
    """Give the mean over the classes that occur, or 0 if none does."""
    return float(np.nanmean(class_precisions(scores, is_of))) if is_of.any() else 0.0


def pseudo_values(scores: np.ndarray | None, is_of: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give the jackknife's value for each block of whole groups.

    Their mean is the mean average precision, and they vary as if it were a plain mean of them.
    """
    blocks = np.unique(groups, return_inverse=True)[1] % JACKKNIFE_BLOCKS
    whole, count = class_precisions(scores, is_of), blocks.max() + 1
    without = list[float]()
    for kept in (blocks != block for block in range(count if count > 1 else 0)):
        own = class_precisions(None if scores is None else scores[kept], is_of[kept])
        without.append(float(np.nanmean(np.where(np.isnan(own), whole, own))))
    return np.nanmean(whole) + (count - 1) * (np.mean(without or [0]) - np.array(without or [0]))


def compare_precisions(
    scores: Mapping[str, np.ndarray], is_of: np.ndarray, groups: np.ndarray, protocol: Mapping[str, Any]
) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Give the rows of a comparison, with chance, and the verdict. Gains are the first row's."""
    table, values = precision_rows(scores, is_of, groups)
    return table, accuracy_verdict(values, np.arange(len(values["chance"])), protocol)


def precision_rows(
    scores: Mapping[str, np.ndarray], is_of: np.ndarray, groups: np.ndarray
) -> tuple[dict[str, dict[str, Any]], dict[str, np.ndarray]]:
    """Give those rows, and the `pseudo_values` of each."""
    values = {name: pseudo_values(each, is_of, groups) for name, each in {**scores, "chance": None}.items()}
    first = next(iter(values.values()))
    blocks, table = np.arange(len(first)), {}
    for name, own in values.items():
        interval = np.clip(difference_interval(own, 0 * own, blocks), 0, 1).tolist()
        table[name] = {
            METRIC: min(1.0, float(own.mean())),
            "interval": interval,
            "gain": gain(first, own, blocks),
        }
        table[name] |= _at_one_half(scores[name] >= 0.5 if name in scores else is_of.mean(0) >= 0.5, is_of)
    return table, values


def shares_of_rows(scores: np.ndarray, is_of: np.ndarray) -> np.ndarray:
    """Give a value for each row, whose mean is the mean average precision. A label ranked low lowers it."""
    scores, is_of = scores[:, is_of.any(0)], is_of[:, is_of.any(0)]
    precisions = class_precisions(scores, is_of)
    leads = (precisions_at(scores, is_of) - precisions) * is_of / is_of.mean(0)
    return precisions.mean() + leads.mean(1)


def by_class(scores: np.ndarray, is_of: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    """Give the average precision of each class that occurs, by its name."""
    named = zip(classes, class_precisions(scores, is_of).tolist(), strict=True)
    return {name: value for name, value in named if not np.isnan(value)}


def _at_one_half(guesses: np.ndarray, is_of: np.ndarray) -> dict[str, float]:
    """The accuracy counts an item whose labels are all right. The others are means over the classes."""
    guesses, occurs = np.broadcast_to(guesses, is_of.shape), is_of.any(0)
    hits, true, guessed = (each.sum(0)[occurs] for each in (guesses & is_of, is_of, guesses))
    specificity = 1 - (guessed - hits) / np.maximum(len(is_of) - true, 1)
    return {
        "accuracy": float((guesses == is_of).all(1).mean()),
        "balanced_accuracy": float((hits / true + specificity).mean() / 2),
        "macro_f1": float((2 * hits / (true + guessed)).mean()),
    }
