"""Set the rows of features side by side on the same folds, and choose the one that a predictor uses."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from cpc.adaptation.backbone import Backbone
from cpc.adaptation.config import HEADS, AdaptConfig
from cpc.adaptation.cross_validation import (
    Fold,
    HeldOutAnswers,
    best_row,
    fit_folds,
    held_out_answers,
)
from cpc.adaptation.examples import Examples
from cpc.adaptation.features import Features, frozen_features, single_signals
from cpc.adaptation.method import Method, frozen_methods, make_head
from cpc.adaptation.targets import Targets
from cpc.evaluation.other_models import OWN_ROWS
from cpc.evaluation.wording import JOINED, ONE_SIGNAL
from cpc.heads.calibration import FOLDS
from cpc.modalities.sequence_source import along_time
from encoders.errors import InputError

TUNED_FOLDS, MOST_SINGLE_SIGNALS = 3, 64
PLAIN_ROWS = ("input", "classic")


class Choice(NamedTuple):
    """Holds each row's method, its fits without each fold and their answers, and the row that is used."""

    row: str
    methods: dict[str, Method]
    fits: dict[str, list[Fold]]
    held: dict[str, HeldOutAnswers]
    """It is empty if no group can be held out."""
    frozen: dict[str, Features]


def asked_row(row: str, config: AdaptConfig) -> str:
    """Check --features. What allows only the model's own features settles auto."""
    other = row.removeprefix(JOINED)
    if other in ("auto", *OWN_ROWS) and row not in ("auto", "model", "untrained") and other not in PLAIN_ROWS:
        raise InputError(
            "--features takes model, classic, untrained, input, auto, a model's NAME, or model+ before "
            f"classic, input or a NAME; not {row}."
        )
    if config.head in HEADS and config.tuning.fine_tune == "none":
        return row
    if row not in ("auto", "model"):
        raise InputError(
            f"--features {row} stay frozen, and take no trained --head. Leave out --fine-tune and --head."
        )
    return "model"


def choose_row(
    asked: str,
    backbones: Mapping[str, Backbone],
    examples: Examples,
    targets: Targets,
    config: AdaptConfig,
    device: torch.device,
) -> Choice:
    """Cross-validate the row that is asked for, or all that auto may take, and the baselines."""
    backbone, other = backbones["untrained" if asked == "untrained" else "model"], asked.removeprefix(JOINED)
    plain = (
        examples.source.portable_features
        if asked == "auto"
        else [other] * (other in PLAIN_ROWS and other != asked)
    )
    choices = ["model", *plain, *(JOINED + name for name in plain)] if asked == "auto" else [asked]
    frozen = frozen_features(backbones, examples, config.seed, device, plain)
    # The controls say whether pretraining helped, which is for the probe and fewshot to tell.
    compared = {
        n: each for n, each in frozen.items() if n in (*choices, other) or n not in ("untrained", "input")
    }
    if asked == "auto" and "input" in plain:
        names = along_time(examples.source, "--features").signal_names
        compared |= single_signals(frozen["input"], names) if 1 < len(names) <= MOST_SINGLE_SIGNALS else {}
    regresses, rows = targets.classes is None, targets.rows
    head = make_head(config.head, regresses, backbone, examples.sets is not None)
    methods = frozen_methods(compared, backbone, examples, targets, head, config, device)
    if config.tuning.fine_tune != "none":
        choices, methods = (
            ["tuned"],
            {"tuned": Method(backbone, examples, targets, head, config, device)} | methods,
        )
    methods[choices[0]].choose_rate(rows)
    count = TUNED_FOLDS if methods[choices[0]].tunes_each else FOLDS
    fits = {name: fit_folds(each, rows, targets, examples.groups, count) for name, each in methods.items()}
    held = {name: held_out_answers(own, targets, examples.groups) for name, own in fits.items() if own}
    signals = sorted(
        (n for n in held if n.startswith(ONE_SIGNAL)), key=lambda n: held[n].losses(regresses).mean()
    )
    held = {name: each for name, each in held.items() if name not in signals[1:]}
    row = best_row({name: held[name] for name in (*choices, *signals[:1])}, regresses) if held else choices[0]
    return Choice(row, methods, fits, held, frozen)
