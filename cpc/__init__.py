"""Contrastive Predictive Coding: the trainer and its loss."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cpc.config.presets import make_config

if TYPE_CHECKING:
    from cpc.adaptation.adapting import adapt
    from cpc.adaptation.curve import fewshot
    from cpc.adaptation.predictor import load_predictor, predict
    from cpc.evaluation.audit.auditing import audit
    from cpc.evaluation.probe import probe
    from cpc.features.embedder import Embedder
    from cpc.features.surprise import surprise
    from cpc.incontext.estimators import load_head
    from cpc.objective.infonce import InfoNCE
    from cpc.report.page import write_report
    from cpc.training.loop import train

__all__ = [
    "Embedder",
    "InfoNCE",
    "adapt",
    "audit",
    "fewshot",
    "load_head",
    "load_predictor",
    "make_config",
    "predict",
    "probe",
    "surprise",
    "train",
    "write_report",
]

# These import torch, which takes seconds, so `--help` must not reach them.
_LAZY = {
    "adapt": "cpc.adaptation.adapting",
    "fewshot": "cpc.adaptation.curve",
    "predict": "cpc.adaptation.predictor",
    "load_predictor": "cpc.adaptation.predictor",
    "Embedder": "cpc.features.embedder",
    "audit": "cpc.evaluation.audit.auditing",
    "probe": "cpc.evaluation.probe",
    "write_report": "cpc.report.page",
    "surprise": "cpc.features.surprise",
    "load_head": "cpc.incontext.estimators",
    "InfoNCE": "cpc.objective.infonce",
    "train": "cpc.training.loop",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
