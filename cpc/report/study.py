"""Everything that is computed about one run. Whatever cannot be had is explained, and the rest goes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from cpc.evaluation.audit.structure import structural_checks
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.labels import Labels, NoLabels, labels_change
from cpc.evaluation.probe import run_probe
from cpc.evaluation.sampling import QUICK
from cpc.features.finite import NON_FINITE
from cpc.modalities.bench import Check, on_bench
from cpc.modalities.source import open_source
from cpc.report.gallery import Gallery, make_gallery
from cpc.report.runs import Run
from encoders.errors import InputError
from encoders.io.tables.reading import NONE
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, as_model


@dataclass
class Study:
    """Holds what has been found about one run."""

    run: Run
    model: Model | None = None
    checks: list[Check] = field(default_factory=list)
    scores: dict[str, Any] | None = None
    gallery: Gallery | None = None
    obstacle: str | None = None
    """Why there are no scores, or no gallery."""


def begin_study(run: Run, given: ModelOrRun, device: torch.device) -> Study:
    """Load the model, and run the checks that need no data."""
    try:
        model = as_model(given)
    except InputError as error:
        return Study(run, obstacle=error.with_flags)
    if model.name is not None:  # It looks ahead by design.
        return Study(run, model)
    with on_bench(model, device) as bench:
        if not bench.downwards(bench.encode(bench.noise(1, 2))).isfinite().all():
            return Study(run, obstacle=NON_FINITE)
        return Study(run, model, structural_checks(bench))


def examine(
    study: Study,
    config: ProbeConfig,
    against: Sequence[ModelOrRun],
    was_asked_for: bool,
    is_alone: bool,
    device: torch.device,
) -> None:
    """Add the scores and the gallery to a study.

    Data or labels that a flag asked for must be usable. Those that a run remembers may be gone.
    """
    if (model := study.model) is None:
        return
    try:
        source, labelled = (
            open_source(
                model,
                replace(config.source, group=None if config.source.group == NONE else config.source.group),
            ),
            None,
        )
        try:
            labelled = Labels(source, config.label, config.segments).rows("mean") or None
        except NoLabels as error:
            study.obstacle = f"{error.with_flags} Even a few dozen labelled items can tell."
        _ = source.recordings
        model.require_pool(config.pool)
        model.choose_layer(config.layer)
    except InputError as error:
        if was_asked_for:
            raise
        study.obstacle = f"The run's data could not be used, so give --data. {error.with_flags}"
        return
    # Scores from before there were baselines stand only if no new ones can be had.
    if (study.scores is None or "rows" not in study.scores) and study.obstacle is None:
        try:
            study.scores = run_probe(model, config, QUICK, against)
        except InputError as error:
            study.obstacle = error.with_flags
    chosen = study.scores["protocol"] if study.scores else {}
    layer, pool = model.choose_layer(chosen.get("layer", config.layer)), chosen.get("pool", config.pool)
    pool = "mean" if source.has_time or pool == "none" else pool or model.default_pool(layer)
    in_time = bool(labelled) and labels_change(source, config.label, config.segments)
    try:
        study.gallery = make_gallery(
            source, labelled, in_time, layer, pool, is_alone and model.name is None, device
        )
    except InputError as error:
        study.obstacle = error.with_flags
