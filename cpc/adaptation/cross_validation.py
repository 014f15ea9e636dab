"""The score that a predictor can be expected to reach, from folds that keep each group whole."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cpc.adaptation.features import Features
from cpc.adaptation.fitted import Fitted, interval_calibration
from cpc.adaptation.method import Method
from cpc.adaptation.scores import average_precisions, by_row, marks
from cpc.adaptation.targets import Targets
from cpc.evaluation.comparison import accuracy_row, accuracy_verdict, gain, verdict
from cpc.evaluation.intervals import is_unbalanced, standard_error
from cpc.evaluation.precision import METRIC, by_class, compare_precisions, precision_rows
from cpc.heads.calibration import folds
from encoders.messages import some

log = logging.getLogger(__name__)

RELIANCES = np.linspace(1, 0, 21)


class HeldOutAnswers(NamedTuple):
    """Holds what a method said about the rows that it did not learn from."""

    answers: np.ndarray
    """They are log probabilities. For regression they are `Fitted.estimates`, and the mean of the others."""
    truth: np.ndarray
    """For items with several labels, it is (rows, classes)."""
    groups: np.ndarray
    folds: int
    reliance: float = 1.0
    """See `Fitted.reliance`. The answers already follow it."""

    def losses(self, regresses: bool) -> np.ndarray:
        """Give each row's absolute error, or Brier's score, which one sure mistake cannot sway."""
        if regresses:
            return np.abs(self.answers[:, 0] - self.truth)
        is_of = (
            self.truth if self.truth.ndim == 2 else self.truth[:, None] == np.arange(self.answers.shape[1])
        )
        return np.square(np.exp(self.answers) - is_of).sum(1)

    def scorable(self) -> "HeldOutAnswers":
        """Keep the rows whose class occurred in their fold's training rows."""
        is_seen = np.isfinite(self.answers[np.arange(len(self.truth)), self.truth])
        return HeldOutAnswers(self.answers[is_seen], self.truth[is_seen], self.groups[is_seen], self.folds)


class Fold(NamedTuple):
    """Holds a fit, with the rows that it learned from and those that it did not."""

    features: Features
    fitted: Fitted
    known: np.ndarray
    held: np.ndarray

    def log_probabilities(self, x: np.ndarray, classes: int) -> np.ndarray:
        """Answer for all classes. One that the fit never saw is impossible."""
        found = np.full((len(x), classes), -np.inf)
        found[:, getattr(self.fitted.head, "classes_", slice(None))] = self.fitted.log_probabilities(x)
        return found


def fit_folds(
    method: Method, rows: np.ndarray, targets: Targets, groups: np.ndarray, count: int
) -> list[Fold]:
    """Fit without each of `count` folds in turn. There are none if no group can be held out."""
    y, has_one_class = targets.values, targets.classes and targets.is_of is None
    return [
        Fold(*method.fit(rows[~held], rows[held]), rows[~held], rows[held])
        for held in folds(y[rows], groups[rows], count)
        if len(np.unique(y[rows[~held]]) if has_one_class else rows[~held]) > 1
    ]


def held_out_answers(fits: Sequence[Fold], targets: Targets, groups: np.ndarray) -> HeldOutAnswers:
    """Answer the rows of each fold from the others."""
    y, found, scored = targets.values, [], np.concatenate([fold.held for fold in fits])
    for fold in fits:
        x = fold.features.plain(fold.held)
        if targets.classes is None:
            found.append(np.column_stack([fold.fitted.estimates(x), np.full(len(x), y[fold.known].mean())]))
        else:
            found.append(fold.log_probabilities(x, len(targets.classes)))
    truth = y if targets.is_of is None else targets.is_of
    answers = HeldOutAnswers(np.vstack(found), truth[scored], groups[scored], len(fits))
    return _towards_the_mean(answers) if targets.classes is None else answers


def _towards_the_mean(held: HeldOutAnswers) -> HeldOutAnswers:
    """Rely on a regression only as far as that lowers its error, so it is never worse than the mean."""
    lead = held.answers[:, :1] - held.answers[:, 3:]
    errors = np.abs(held.answers[:, 3:] + RELIANCES * lead - held.truth[:, None]).mean(0)
    reliance = float(RELIANCES[errors.argmin()])
    return held._replace(answers=held.answers - (1 - reliance) * lead * [1, 1, 1, 0], reliance=reliance)


def best_row(held: Mapping[str, HeldOutAnswers], regresses: bool) -> str:
    """Name the row with the least loss, or the first row if no other leads it by a standard error."""
    losses, first = {name: each.losses(regresses) for name, each in held.items()}, next(iter(held))
    best = min(losses, key=lambda name: losses[name].mean())
    lead = losses[first] - losses[best]
    return best if lead.mean() > standard_error(lead, held[first].groups)[0] else first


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
            "reliance": held.reliance,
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
    answers, truth, groups, *_ = held.scorable()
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
        _, truth, groups, *_ = next(iter(scorable.values()))
        guesses = {name: each.answers.argmax(1) for name, each in scorable.items()}
        guesses["chance"] = np.full_like(truth, np.bincount(truth).argmax())
        hits = {name: own == truth for name, own in guesses.items()}
        table = {
            name: accuracy_row(own, truth, groups)
            | {"gain": gain(next(iter(hits.values())), hits[name], groups)}
            for name, own in guesses.items()
        }
        return table, accuracy_verdict(hits, groups, protocol)
    answers, truth, groups, *_ = next(iter(held.values()))
    errors = {name: np.abs(each.answers[:, 0] - truth) for name, each in held.items()}
    errors["chance"] = np.abs(answers[:, 3] - truth)
    largest = max(each.max() for each in errors.values()) or 1  # Differences must lie between -1 and 1.

    def is_above(better: str, worse: str) -> bool:
        return bool(gain(errors[worse] / largest, errors[better] / largest, groups)["above"])

    scores = {name: -float(each.mean()) for name, each in errors.items()}
    table = {name: {"error": -score} for name, score in scores.items()}
    return table, verdict(scores, is_above, protocol, lambda score: f"an error of {-score:.4g}")
