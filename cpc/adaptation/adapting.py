"""Fit a predictor on all labels, and estimate its score by cross-validation."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cpc.adaptation.config import HEADS, AdaptConfig
from cpc.adaptation.cross_validation import compare_rows, cross_validate, expected_scores
from cpc.adaptation.examples import find_examples
from cpc.adaptation.features import frozen_features, open_backbones
from cpc.adaptation.method import Method, frozen_methods, make_head
from cpc.adaptation.predictor import Predictor, require_room_for_predictor
from cpc.adaptation.targets import targets_of
from cpc.data.hugging_face import with_paths
from cpc.evaluation.comparison import comparison_terms
from cpc.evaluation.featurisers import ClassicFeatures
from cpc.evaluation.other_models import OWN_ROWS, take_against
from cpc.evaluation.precision import METRIC
from cpc.evaluation.wording import JOINED
from cpc.heads.calibration import FOLDS
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.messages import counted
from encoders.models.build import ModelOrRun, run_name

log = logging.getLogger(__name__)

TUNED_FOLDS = 3


def adapt(
    run: ModelOrRun,
    *,
    out: str | os.PathLike[str],
    overwrite: bool = False,
    features: str = "model",
    **settings: Any,
) -> dict[str, Any]:
    """Fit a predictor on a few labels, write it to `out`, and return its description.

    `run` is a run folder, a loaded model or a Hugging Face model. The settings are named like the flags of
    `cpc adapt`. The description's `expected` holds the score to expect, from cross-validation, and its `rows`
    and `verdict` set that beside the baselines. `features` names the row whose features the predictor uses.

        facts = cpc.adapt("runs/speech", data="few-labelled", out="classifier")
    """
    against = take_against(settings)
    return make_predictor(
        run,
        override(AdaptConfig(), with_paths(settings)),
        Path(out).expanduser(),
        overwrite,
        features,
        against,
    )


def make_predictor(
    run: ModelOrRun,
    config: AdaptConfig,
    out: Path,
    overwrite: bool,
    row: str = "model",
    against: Sequence[ModelOrRun] = (),
) -> dict[str, Any]:
    """Do the work of `adapt`, with its settings already checked."""
    device = choose_device(config.device)
    require_room_for_predictor(out, overwrite)
    other = row.removeprefix(JOINED)
    is_new = other not in (*OWN_ROWS, *config.against, *map(run_name, against))
    if other in OWN_ROWS and row not in ("model", "untrained", "input", "classic"):
        raise InputError(
            f"--features takes model, classic, untrained, input, a model's NAME or model+NAME; not {row}."
        )
    if row != "model" and (config.head not in HEADS or config.tuning.fine_tune != "none"):
        raise InputError(
            f"--features {row} stay frozen, and take no trained --head. Leave out --fine-tune and --head."
        )
    backbones = open_backbones(run, config, [*against, *[other] * is_new])
    backbone = backbones["untrained" if row == "untrained" else "model"]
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
    targets = targets_of(examples, config)
    rows, regresses = np.flatnonzero(np.isfinite(targets.values)), targets.classes is None
    if config.refine and (regresses or len(examples.recordings) == len(rows)):
        raise InputError("--refine needs classes, and items without a label. Give some with --unlabelled.")
    head, frozen = (
        make_head(config.head, regresses, backbone, examples.sets is not None),
        frozen_features(backbones, examples, config.seed, device),
    )
    # The controls say whether pretraining helped, which is for the probe and fewshot to tell.
    compared = {
        name: each for name, each in frozen.items() if name == row or name not in ("untrained", "input")
    }
    methods = frozen_methods(compared, backbone, examples, targets, head, config, device)
    if config.tuning.fine_tune != "none":
        row, methods = "tuned", {"tuned": Method(backbone, examples, targets, head, config, device)} | methods
    method = methods[row]
    with memory_advice("Give --device cpu, or fewer --blocks."):
        method.choose_rate(rows)
        (_, fitted), backbone = method.fit(rows, rows[:0]), method.fitted_backbone
        count = TUNED_FOLDS if method.tunes_each else FOLDS
        held = {
            n: own
            for n, each in methods.items()
            if (own := cross_validate(each, rows, targets, examples.groups, count))
        }
    expected = expected_scores(held[row], targets.classes, config.background) if held else None
    if regresses and expected is not None:
        fitted = replace(fitted, calibration=fitted.calibration / expected["widened_by"])
    facts = {
        "run": Path(run_name(run)).name,
        "is_pretrained": backbone.model.name is not None,
        "label": examples.name,
        "examples": len(rows),
        "expected": expected,
        "fine_tune": config.tuning.fine_tune,
        "learning_rate": None if config.tuning.fine_tune == "none" else method.rate,
        "groups_are_stretches": examples.by_time,
        **comparison_terms(examples.source),
        **({"metric": METRIC} if examples.sets else {}),
    }
    table, said = compare_rows(held, regresses, facts) if expected else ({}, None)
    for name in table.keys() & methods.keys():
        table[name] |= methods[name].last_features.facts()
    classic = frozen["classic"].featuriser
    assert isinstance(classic, ClassicFeatures)
    predictor = Predictor(
        backbone,
        fitted,
        config.head,
        targets.classes,
        config.background,
        examples.window,
        "model" if row == "tuned" else row,
        None if other in OWN_ROWS else backbones[other],
        classic.measured if row == "classic" else None,
        examples.sets.separator if examples.sets else None,
    )
    return predictor.save(out, facts | {"rows": table, "verdict": said})
