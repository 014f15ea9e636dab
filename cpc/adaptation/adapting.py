"""Fit a predictor on all labels, and estimate its score by cross-validation."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cpc.adaptation.backbone import Backbone
from cpc.adaptation.choosing import Choice, asked_row, choose_row
from cpc.adaptation.config import AdaptConfig, PredictorConfig
from cpc.adaptation.cross_validation import (
    Fold,
    compare_rows,
    expected_scores,
)
from cpc.adaptation.events import EventRule
from cpc.adaptation.examples import Examples, find_examples
from cpc.adaptation.features import open_backbones
from cpc.adaptation.ignored_groups import ignored_source
from cpc.adaptation.in_memory import on_disk
from cpc.adaptation.predictions import answer
from cpc.adaptation.predictor_folder import require_room_for_predictor, save_parts
from cpc.adaptation.predictor_parts import Parts
from cpc.adaptation.targets import Targets, targets_of
from cpc.adaptation.thresholds import choose_rule, with_novelty
from cpc.adaptation.truth import compare_with_truth
from cpc.data.hugging_face import with_paths
from cpc.data.recordings import Recording
from cpc.evaluation.classic_features import ClassicFeatures
from cpc.evaluation.comparison import comparison_terms
from cpc.evaluation.labels import Labels
from cpc.evaluation.other_models import OWN_ROWS, take_against
from cpc.evaluation.precision import METRIC
from cpc.evaluation.wording import JOINED, ONE_SIGNAL
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import flatten, override
from encoders.errors import InputError
from encoders.messages import counted
from encoders.models.build import ModelOrRun, as_model, run_name

log = logging.getLogger(__name__)

# For each item that settles the features' scale, a detector is tried on so many sliding windows.
TRIED_WINDOWS_AN_ITEM = 10
MOST_KEPT_EXAMPLES = 2000


def adapt(
    run: ModelOrRun, *, out: str | os.PathLike[str], overwrite: bool = False, **settings: Any
) -> dict[str, Any]:
    """Fit a predictor on a few labels, write it to `out`, and return its description.

    `run` is a run folder, a loaded model or a Hugging Face model. The settings are named like the flags of
    `cpc adapt`. `data` may also hold arrays or tables, with their `labels`, `groups` and `sample_rate`. The
    description's `expected` holds the score to expect, from cross-validation, and its `rows` and `verdict`
    set that beside the baselines.

        facts = cpc.adapt("runs/speech", data="few-labelled", out="classifier")
        facts = cpc.adapt(model, data=clips, labels=names, sample_rate=44_100, out="birds")
    """
    against = take_against(settings)
    wanted = override(
        PredictorConfig(), {n: settings.pop(n) for n in flatten(PredictorConfig()) if n in settings}
    )
    with on_disk(with_paths(settings), lambda: as_model(run)) as (written, _):
        config = override(AdaptConfig(), written)
        return make_predictor(run, config, wanted, Path(out).expanduser(), overwrite, against)


def make_predictor(
    run: ModelOrRun,
    config: AdaptConfig,
    wanted: PredictorConfig,
    out: Path,
    overwrite: bool,
    against: Sequence[ModelOrRun] = (),
) -> dict[str, Any]:
    """Do the work of `adapt`, with its settings already checked."""
    device, asked = choose_device(config.device), asked_row(wanted.features, config)
    require_room_for_predictor(out, overwrite)
    other = asked.removeprefix(JOINED)
    is_new = other not in ("auto", *OWN_ROWS, *config.against, *map(run_name, against))
    backbones = open_backbones(run, config, [*against, *[other] * is_new])
    examples, tests = _without_test(find_examples(backbones["model"].model, config))
    targets, source = targets_of(examples, config), examples.source
    if config.refine and (not targets.classes or len(examples.recordings) == len(targets.rows)):
        raise InputError("--refine needs classes, and items without a label. Give some with --unlabelled.")
    if targets.classes:
        examples = examples.with_trials(TRIED_WINDOWS_AN_ITEM * backbones["model"].pool_items)
    with memory_advice("Give --device cpu, or fewer --blocks."):
        choice = choose_row(asked, backbones, examples, targets, config, device)
        parts, facts = _fit_on_all(choice, backbones, examples, targets, config, wanted.keep)
    facts |= {
        "run": Path(run_name(run)).name,
        "is_pretrained": parts.backbone.model.name is not None,
        "examples": len(targets.rows),
        "row": choice.row,
        "group": config.source.group,
        "fine_tune": config.tuning.fine_tune,
        "learning_rate": choice.methods["tuned"].rate if choice.row == "tuned" else None,
        "groups_are_stretches": examples.by_time,
        **comparison_terms(source),
        **({"metric": METRIC} if examples.sets else {}),
        **dict.fromkeys(("ignored_group", "test")),
    }
    table, said = compare_rows(choice.held, not targets.classes, facts) if facts["expected"] else ({}, None)
    for name in table.keys() & choice.methods.keys():
        table[name] |= choice.methods[name].last_features.facts()
    if facts["expected"] and config.source.group is None:
        frozen = "model" if choice.row == "tuned" else choice.row
        facts["ignored_group"] = ignored_source(
            choice.methods[frozen], examples, targets, choice.held[frozen]
        )
    if tests:
        labels = Labels(
            source, config.label, config.segments, [r.item for r in tests], config.label_separator
        )
        found = answer(parts, source, labels.each_once(tests), parts.window, device)
        facts["test"] = compare_with_truth(found, labels, empty=config.background or "")
    return save_parts(parts, out, facts | {"rows": table, "verdict": said})


def _fit_on_all(
    choice: Choice,
    backbones: Mapping[str, Backbone],
    examples: Examples,
    targets: Targets,
    config: AdaptConfig,
    keep: float,
) -> tuple[Parts, dict[str, Any]]:
    """Also give what its folds say of it."""
    method, rows, held = choice.methods[choice.row], targets.rows, choice.held.get(choice.row)
    whole = Fold(*method.fit(rows, rows[:0]), rows, rows[:0])
    expected = held and expected_scores(held, targets.classes, config.background)
    fitted, folds, rule, events = whole.fitted, choice.fits[choice.row], EventRule(), None
    if expected and not targets.classes:
        calibration, mean = fitted.calibration / expected["widened_by"], float(targets.values[rows].mean())
        fitted = replace(fitted, calibration=calibration, reliance=expected["reliance"], target_mean=mean)
    if targets.classes and not examples.sets:
        fitted, folds = with_novelty(method, whole, folds, keep, examples.are_segments)
    if targets.classes and examples.trials:
        rule, events = choose_rule(examples, folds, targets.classes, config.background)
    features = (
        "input" if choice.row.startswith(ONE_SIGNAL) else "model" if choice.row == "tuned" else choice.row
    )
    classic, other = choice.frozen["classic"].featuriser, features.removeprefix(JOINED)
    assert isinstance(classic, ClassicFeatures)
    lengths = [examples.recordings[row].length for row in rows]
    parts = Parts(
        backbone=method.fitted_backbone,
        fitted=fitted,
        head=config.head,
        classes=targets.classes,
        background=config.background,
        window=examples.window,
        features=features,
        other=None if other in OWN_ROWS else backbones[other],
        classic=classic.measured if other == "classic" else None,
        separator=examples.sets.separator if examples.sets else None,
        label=examples.name,
        column=examples.column,
        rule=rule,
        lengths=(int(np.median(lengths)), max(lengths)) if examples.source.has_time else None,
        examples=whole.features.plain(np.random.default_rng(0).permutation(rows)[:MOST_KEPT_EXAMPLES]),
    )
    return parts, {"expected": expected, "expected_events": events, "keep": keep if fitted.novelty else 1.0}


def _without_test(examples: Examples) -> tuple[Examples, list[Recording]]:
    """Also give the whole recordings of the test split that have labels."""
    if not (is_test := examples.is_test[: len(examples.labels)]).any():
        return examples, []
    if is_test.all():
        raise InputError("All labels are in the test split, which is never learned from. Label others.")
    log.info("Left out %s of the test split, to be scored.", counted(int(is_test.sum()), "example"))
    tested = {id(examples.recordings[row].item) for row in np.flatnonzero(is_test)}
    rest = replace(
        examples,
        recordings=[recording for recording in examples.recordings if recording.split != "test"],
        labels=examples.labels[~is_test],
        is_central=examples.is_central[~is_test],
    )
    return rest, [recording for recording in examples.source.recordings if id(recording.item) in tested]
