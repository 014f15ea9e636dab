"""A predictor's two thresholds, chosen on rows that its fits did not see: unknown input, and events."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from cpc.adaptation.cross_validation import Fold
from cpc.adaptation.event_scores import Tally, numbered, tally
from cpc.adaptation.events import LEAST_THRESHOLD, EventRule, events_under_rules
from cpc.adaptation.examples import Examples
from cpc.adaptation.finder import event_probabilities
from cpc.adaptation.fitted import Fitted
from cpc.adaptation.method import Method
from cpc.heads.novelty import Novelty, novelty_limit

THRESHOLDS = (LEAST_THRESHOLD, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
PENALTIES = (0, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32)
# Few marks give a rough landscape of scores. It is blurred over so many steps of both lists.
BLUR = 0.7
# Unusual windows come in runs, and at each change of label. Segments would be full of holes without this.
SEGMENT_TOLERANCE = 2.0


def with_novelty(
    method: Method, whole: Fold, fits: Sequence[Fold], keep: float, of_segments: bool
) -> tuple[Fitted, list[Fold]]:
    """Let the fit on all rows, and those of the folds, call input unknown. All get the same limit."""

    def fitted(fold: Fold) -> Fitted:
        rows, y = method.taught(fold.known, fold.held)
        return replace(fold.fitted, novelty=Novelty.of(fold.features.plain(rows), y, fold.fitted.normaliser))

    if keep == 1:
        return whole.fitted, list(fits)
    final, folds = fitted(whole), [fold._replace(fitted=fitted(fold)) for fold in fits]
    held_out = [
        fold.fitted.novelties(fold.features.plain(rows))
        for fold in folds
        if len(rows := method.of_known_classes(fold.held, fold.known))
    ]
    others = method.unlabelled(whole.known, whole.held)
    unlabelled = final.novelties(whole.features.plain(others)) if len(others) else np.zeros(0)
    if (limit := novelty_limit(np.concatenate([np.zeros(0), *held_out]), unlabelled, keep)) is None:
        return whole.fitted, list(fits)
    limit *= SEGMENT_TOLERANCE if of_segments else 1
    limited = [fold._replace(fitted=replace(fold.fitted, novelty_limit=limit)) for fold in folds]
    return replace(final, novelty_limit=limit), limited


def choose_rule(
    examples: Examples, fits: Sequence[Fold], classes: list[str], background: str | None
) -> tuple[EventRule, dict[str, Any] | None]:
    """Choose the rule that finds the held-out marks best, and give its scores on them."""
    assert examples.marked is not None
    are_brief, rows = examples.marked.are_brief, examples.trial_rows
    probabilities, is_answered = np.zeros((len(rows), len(classes))), np.zeros(len(rows), bool)
    for fold in fits:
        is_answered |= (is_held := np.isin(examples.groups[rows], examples.groups[fold.held]))
        probabilities[is_held] = _answers(fold, rows[is_held], classes, background)
    rules = [EventRule(*pair, are_brief) for pair in product(THRESHOLDS, PENALTIES)]
    tallies, edges = [], np.cumsum([len(trial.spans) for trial in examples.trials])[:-1]
    for trial, own in zip(examples.trials, np.split(np.arange(len(rows)), edges), strict=True):
        if is_answered[own].any():
            marks = numbered([mark for mark in trial.marks if mark[2] != background], classes)
            length = float(np.ptp(trial.spans)) if background else None
            found = events_under_rules(rules, trial.spans, probabilities[own])
            tallies.append([tally(events, marks, length) for events in found])
    totals = list(map(Tally.total, zip(*tallies, strict=True)))
    if not totals or not totals[0].marks:
        return EventRule(are_brief=are_brief), None
    merits = np.array([each.f1 + (not are_brief) * each.frame_accuracy for each in totals])
    merits = merits + gaussian_filter(merits.reshape(len(THRESHOLDS), -1), BLUR, mode="nearest").ravel()
    # Of rules that do equally well, the one in their midst is furthest from failing.
    places = np.argwhere(merits.reshape(len(THRESHOLDS), -1) >= merits.max() - 1e-3)
    first, second = places[np.square(places - places.mean(0)).sum(1).argmin()]
    best = first * len(PENALTIES) + second
    return rules[best], totals[best].scores(examples.source.model.sample_rate)


def _answers(fold: Fold, rows: np.ndarray, classes: list[str], background: str | None) -> np.ndarray:
    found = [
        event_probabilities(
            np.exp(fold.log_probabilities(x, len(classes))), fold.fitted.novelties(x), classes, background
        )
        for x in fold.features.in_parts(rows)
    ]
    return np.vstack([np.zeros((0, len(classes))), *found])
