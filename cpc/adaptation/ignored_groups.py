"""Notice a column, such as speaker, that would make the expected score too good if it were ignored."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from cpc.adaptation.cross_validation import HeldOutAnswers, fit_folds, held_out_answers
from cpc.adaptation.examples import Examples
from cpc.adaptation.method import Method
from cpc.adaptation.targets import Targets
from cpc.evaluation.intervals import standard_error
from cpc.evaluation.labels import is_source_name
from cpc.heads.calibration import FOLDS

log = logging.getLogger(__name__)

MOST_COLUMNS = 3
# A column of any other name is reported if holding it out raises the loss by so many standard errors.
CLEARLY = 3.0


def ignored_source(
    method: Method, examples: Examples, targets: Targets, usual: HeldOutAnswers
) -> dict[str, Any] | None:
    """Find a column whose values the folds share, warn of it, and give the score on new values of it."""
    rows = targets.rows
    table, regresses = (
        pd.DataFrame([examples.recordings[row].item.columns for row in rows]),
        not targets.classes,
    )
    sharing = pd.Series(examples.groups[rows])
    names = [
        name
        for name in table.columns
        if name != examples.name
        and 1 < table[name].nunique() < sharing.nunique()
        and (is_source_name(name) or 2 * table[name].nunique() <= len(rows))
    ]
    for name in sorted(names, key=lambda name: not is_source_name(name))[:MOST_COLUMNS]:
        groups = np.zeros(len(examples.groups), int)
        groups[rows] = pd.factorize(table[name].fillna(""))[0]
        fits, score = fit_folds(method, rows, targets, groups, FOLDS), None
        held = held_out_answers(fits, targets, groups) if fits else None
        if held and (regresses or np.isfinite(held.answers).all()):
            losses = held.losses(regresses)
            is_worse = (
                losses.mean() - usual.losses(regresses).mean()
                > CLEARLY * standard_error(losses, held.groups)[0]
            )
            score = _score(held, regresses) if is_worse or is_source_name(name) else None
        if score or is_source_name(name):
            log.warning(
                "Several items share each value of the column %s, so the expected score holds only for the "
                "values that are labelled.%s If new data has other values, give --group %s.",
                *(name, f" On a new {name}, {score[1]}." if score else "", name),
            )
            return {"column": name, "score": score and score[0]}
    return None


def _score(held: HeldOutAnswers, regresses: bool) -> tuple[float, str] | None:
    if regresses:
        return (error := float(held.losses(True).mean())), f"the error is {error:.4g}"
    if held.truth.ndim == 2:
        return None
    return (
        accuracy := float((held.answers.argmax(1) == held.truth).mean())
    ), f"the accuracy is {accuracy:.1%}"
