"""The score that a predictor can be expected to reach, from folds that keep each group whole."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cpc.adaptation.method import Method, interval_calibration
from cpc.adaptation.scores import average_precisions, by_row, marks
from cpc.adaptation.targets import Targets
from cpc.evaluation.comparison import accuracy_row, accuracy_verdict, gain, verdict
from cpc.evaluation.intervals import is_unbalanced
from cpc.evaluation.precision import METRIC, by_class, compare_precisions, precision_rows
from cpc.heads.calibration import folds
from encoders.messages import some

log = logging.getLogger(__name__)


class HeldOutAnswers(NamedTuple):
    """Holds what a method said about the rows that it did not learn from."""

    answers: np.ndarray
    """They are log probabilities. For regression they are `Fitted.estimates`, and the mean of the others."""
    truth: np.ndarray
    """For items with several labels, it is (rows, classes)."""
    groups: np.ndarray
    folds: int

    def scorable(self) -> "HeldOutAnswers":
        """Keep the rows whose class occurred in their fold's training rows."""
        is_seen = np.isfinite(self.answers[np.arange(len(self.truth)), self.truth])
        return HeldOutAnswers(self.answers[is_seen], self.truth[is_seen], self.groups[is_seen], self.folds)


def cross_validate(
    method: Method, rows: np.ndarray, targets: Targets, groups: np.ndarray, count: int
) -> HeldOutAnswers | None:
    """Answer each of `count` folds from the others, or give None if no group can be held out."""
    y, classes, found, scored = targets.values, targets.classes, [], []
    for held in folds(y[rows], groups[rows], count):
        if len(np.unique(y[rows[~held]]) if classes and targets.is_of is None else rows[~held]) < 2:
            continue
        features, fitted = method.fit(rows[~held], rows[held])
        x = features.plain(rows[held])
        scored.append(rows[held])
        if classes is None:
            found.append(np.column_stack([fitted.estimates(x), np.full(len(x), y[rows[~held]].mean())]))
        elif targets.is_of is not None:
            found.append(fitted.log_probabilities(x))
        else:
            found.append(np.full((len(x), len(classes)), -np.inf))
            found[-1][:, fitted.head.classes_] = fitted.log_probabilities(x)
    if not found:
        return None
    truth = y if targets.is_of is None else targets.is_of
    return HeldOutAnswers(
        np.vstack(found), truth[np.concatenate(scored)], groups[np.concatenate(scored)], len(found)
    )


def expected_scores(
    held: HeldOutAnswers, classes: list[str] | None, background: str | None
) -> dict[str, Any] | None:
    """Summarise a predictor's held-out answers, or give None if fewer than two classes can be scored."""
    facts = {"folds": held.folds, "groups": len(np.unique(held.groups)), "rows": len(held.truth)}
    if classes is None:
        (mean, low, high, constant), truth = held.answers.T, held.truth
        return facts | {
            "error": float(np.abs(mean - truth).mean()),
            "error_of_the_mean": float(np.abs(constant - truth).mean()),
            "coverage": float(((low <= truth) & (truth <= high)).mean()),
            "widened_by": 1 / interval_calibration(held.answers[:, :3], truth),
        }
    if held.truth.ndim == 2:
        table = precision_rows({"model": np.exp(held.answers)}, held.truth, held.groups)[0]
        own = {name: value for name, value in table["model"].items() if name != "gain"}
        precisions = by_class(held.answers, held.truth, classes)
        return (
            facts
            | own
            | {"chance": table["chance"][METRIC], "unbalanced": False, "average_precision": precisions}
        )
    answers, truth, groups, _ = held.scorable()
    if lonely := [name for number, name in enumerate(classes) if number not in truth]:
        log.warning(
            "The classes %s are labelled in one group only (--group), so they cannot be scored.", some(lonely)
        )
    if len(classes) - len(lonely) < 2:
        return None
    is_of = truth[:, None] == np.arange(len(classes))
    return {
        **facts,
        **{name: float(each.mean()) for name, each in by_row(marks(answers, truth)).items()},
        **accuracy_row(answers.argmax(1), truth, groups),
        "unscored_classes": lonely,
        "chance": float(is_of.mean(0).max()),
        "unbalanced": is_unbalanced(truth),
        "average_precision": average_precisions(np.exp(answers), is_of, classes, background),
    }


def compare_rows(
    held: Mapping[str, HeldOutAnswers], regresses: bool, protocol: Mapping[str, Any]
) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Score every row on the same folds, and give the scores with the verdict. Gains are the first row's."""
    if (first := next(iter(held.values()))).truth.ndim == 2:
        scores_of = {name: np.exp(each.answers) for name, each in held.items()}
        return compare_precisions(scores_of, first.truth, first.groups, protocol)
    if not regresses:
        scorable = {name: each.scorable() for name, each in held.items()}
        _, truth, groups, _ = next(iter(scorable.values()))
        guesses = {name: each.answers.argmax(1) for name, each in scorable.items()}
        guesses["chance"] = np.full_like(truth, np.bincount(truth).argmax())
        hits = {name: own == truth for name, own in guesses.items()}
        table = {
            name: accuracy_row(own, truth, groups)
            | {"gain": gain(next(iter(hits.values())), hits[name], groups)}
            for name, own in guesses.items()
        }
        return table, accuracy_verdict(hits, groups, protocol)
    answers, truth, groups, _ = next(iter(held.values()))
    errors = {name: np.abs(each.answers[:, 0] - truth) for name, each in held.items()}
    errors["chance"] = np.abs(answers[:, 3] - truth)
    largest = max(each.max() for each in errors.values()) or 1  # Differences must lie between -1 and 1.

    def is_above(better: str, worse: str) -> bool:
        return bool(gain(errors[worse] / largest, errors[better] / largest, groups)["above"])

    scores = {name: -float(each.mean()) for name, each in errors.items()}
    table = {name: {"error": -score} for name, score in scores.items()}
    return table, verdict(scores, is_above, protocol, lambda score: f"an error of {-score:.4g}")
