"""The table of objectives. A new one is a file in this folder and a row here. It imports no torch."""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from encoders.spec import ModelSpec


class ObjectiveRow(NamedTuple):
    """This is one way to choose what is predicted, and from what."""

    path: str
    """Its class in this folder."""
    settings: str = ""
    """The settings that not every objective reads. The others refuse them."""
    takes_pairs: bool = False
    """Its batches are pairs of windows from one recording, which meet in the loss."""


OBJECTIVES = {
    "causal": ObjectiveRow("causal:Causal", "present_weight lasting_weight"),
    "multiscale": ObjectiveRow(
        "multiscale:Multiscale", "present_weight lasting_weight slow_share", takes_pairs=True
    ),
    "masked": ObjectiveRow("masked:Masked", "mask_share mask_span"),
    "cells": ObjectiveRow("cells:Cells"),
    "lexinvariant": ObjectiveRow("lexinvariant:Lexinvariant"),
}


def objective_name(spec: ModelSpec) -> str:
    """Name a model's objective. The stored settings of a lexinvariant one say causal, beside a flag."""
    return "lexinvariant" if spec.text.lexinvariant else spec.network.objective


def takes_pairs(spec: ModelSpec) -> bool:
    """Say whether a model trains on pairs of windows."""
    return OBJECTIVES[objective_name(spec)].takes_pairs


def objective_class(spec: ModelSpec) -> Any:
    """Import the class of a model's objective."""
    return resolve_name(f"cpc.objective.{OBJECTIVES[objective_name(spec)].path}")
