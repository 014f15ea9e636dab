"""Fit a predictor on all labels, and estimate its score by cross-validation."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cpc.adaptation.config import AdaptConfig
from cpc.adaptation.examples import find_examples
from cpc.adaptation.method import Method, interval_calibration, make_head
from cpc.adaptation.predictor import Predictor, require_room_for_predictor
from cpc.adaptation.pretrained import open_backbone
from cpc.adaptation.scores import average_precisions, by_row, marks
from cpc.adaptation.targets import Targets, read_targets
from cpc.evaluation.intervals import accuracy_interval, balanced_accuracy
from cpc.heads.calibration import FOLDS, folds
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.messages import counted, some
from encoders.models.build import ModelOrRun, run_name

log = logging.getLogger(__name__)

TUNED_FOLDS = 3


def adapt(
    run: ModelOrRun, *, out: str | os.PathLike[str], overwrite: bool = False, **settings: Any
) -> dict[str, Any]:
    """Fit a predictor on a few labels, write it to `out`, and return its description.

    `run` is a run folder, a loaded model or a Hugging Face model. The settings are named like the flags of
    `cpc adapt`. The description's `expected` holds the score to expect, from cross-validation.

        facts = cpc.adapt("runs/speech", data="few-labelled", out="classifier")
    """
    return make_predictor(run, override(AdaptConfig(), settings), Path(out).expanduser(), overwrite)


def make_predictor(run: ModelOrRun, config: AdaptConfig, out: Path, overwrite: bool) -> dict[str, Any]:
    """Do the work of `adapt`, with its settings already checked."""
    device = choose_device(config.device)
    require_room_for_predictor(out, overwrite)
    backbone = open_backbone(run, config.layer, config.pool, config.image_size)
    examples = find_examples(backbone.model, config)
    if (is_test := examples.is_test[: len(examples.labels)]).any():
        if is_test.all():
            raise InputError("All labels are in the test split, which is never learned from. Label others.")
        log.info("Left out %s of the test split.", counted(int(is_test.sum()), "example"))
        kept = np.flatnonzero(~is_test)
        recordings = [recording for recording in examples.recordings if recording.split != "test"]
        examples = replace(
            examples,
            recordings=recordings,
            labels=examples.labels[kept],
            is_central=examples.is_central[kept],
        )
    targets = read_targets(examples.labels, examples.name, config.task, config.source.reading.decimal)
    rows, regresses = np.flatnonzero(np.isfinite(targets.values)), targets.classes is None
    if config.refine and (regresses or len(examples.recordings) == len(rows)):
        raise InputError("--refine needs classes, and items without a label. Give some with --unlabelled.")
    method = Method(backbone, examples, targets, make_head(config.head, regresses, backbone), config, device)
    with memory_advice("Give --device cpu, or fewer --blocks."):
        method.choose_rate(rows)
        features, fitted = method.fit(rows, rows[:0])
        expected = _cross_validate(method, rows, targets, examples.groups, config.background)
    if regresses and expected is not None:
        fitted = replace(fitted, calibration=fitted.calibration / expected["widened_by"])
    facts = {
        "run": Path(run_name(run)).name,
        "label": examples.name,
        "examples": len(rows),
        "expected": expected,
    }
    facts |= {
        "fine_tune": config.tuning.fine_tune,
        "learning_rate": None if config.tuning.fine_tune == "none" else method.rate,
    }
    facts["groups_are_stretches"] = examples.by_time
    predictor = Predictor(
        features.backbone, fitted, config.head, targets.classes, config.background, examples.window
    )
    return predictor.save(out, facts)


def _cross_validate(
    method: Method, rows: np.ndarray, targets: Targets, groups: np.ndarray, background: str | None
) -> dict[str, Any] | None:
    """None if no group can be held out."""
    y, classes, found, scored = targets.values, targets.classes, [], []
    for held in folds(y[rows], groups[rows], TUNED_FOLDS if method.tunes_each else FOLDS):
        if len(np.unique(y[rows[~held]]) if classes else rows[~held]) < 2:
            continue
        features, fitted = method.fit(rows[~held], rows[held])
        x = features.plain(rows[held])
        scored.append(rows[held])
        if classes is None:
            found.append(np.column_stack([fitted.estimates(x), np.full(len(x), y[rows[~held]].mean())]))
        else:
            found.append(np.full((len(x), len(classes)), -np.inf))
            found[-1][:, fitted.head.classes_] = fitted.log_probabilities(x)
    if not found:
        return None
    answers, truth, groups = np.vstack(found), y[np.concatenate(scored)], groups[np.concatenate(scored)]
    facts = {"folds": len(found), "groups": len(np.unique(groups)), "rows": len(truth)}
    if classes is None:
        mean, low, high, constant = answers.T
        return facts | {
            "error": float(np.abs(mean - truth).mean()),
            "error_of_the_mean": float(np.abs(constant - truth).mean()),
            "coverage": float(((low <= truth) & (truth <= high)).mean()),
            "widened_by": 1 / interval_calibration(answers[:, :3], truth),
        }
    is_seen = np.isfinite(answers[np.arange(len(truth)), truth])
    if lonely := [name for number, name in enumerate(classes) if number not in truth[is_seen]]:
        log.warning(
            "The classes %s are labelled in one group only (--group), so they cannot be scored.", some(lonely)
        )
    if len(classes) - len(lonely) < 2:
        return None
    answers, truth, groups = answers[is_seen], truth[is_seen], groups[is_seen]
    values = by_row(marks(answers, truth))
    is_of = truth[:, None] == np.arange(len(classes))
    return (
        facts
        | {name: float(each.mean()) for name, each in values.items()}
        | {
            "unscored_classes": lonely,
            "interval": list(accuracy_interval(values["accuracy"], groups)),
            "balanced_accuracy": balanced_accuracy(values["accuracy"], truth),
            "chance": float(is_of.mean(0).max()),
            "average_precision": average_precisions(np.exp(answers), is_of, classes, background),
        }
    )
