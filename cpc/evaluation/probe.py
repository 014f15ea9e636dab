"""The linear probe: a model's features beside its controls, the classic features and other models."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cpc.data.hugging_face import with_paths
from cpc.data.listing import NoSuchColumn
from cpc.data.recordings import Recording
from cpc.data.seen import pretrained_on
from cpc.evaluation.classic_features import ClassicFeatures
from cpc.evaluation.comparison import comparison_terms
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.featurisers import Featuriser
from cpc.evaluation.network_features import NetworkFeatures, choices
from cpc.evaluation.other_models import OtherModel, open_models, take_against
from cpc.evaluation.probe_result import probe_result
from cpc.evaluation.rows import ProbeRows
from cpc.evaluation.sampling import Budget
from cpc.evaluation.scoring import Score, Scorer
from cpc.evaluation.solvers import choose_solver
from cpc.evaluation.task import SPLITS
from cpc.evaluation.wording import JOINED, START
from cpc.modalities.source import Variant, open_source
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import override
from cpc.runtime.world import World, joined
from encoders.io.tables.reading import NONE
from encoders.messages import counted, some
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, run_name, starting_model, untrained_twin
from encoders.models.description import training_settings
from encoders.models.pooling import POOLS_OVER_TIME
from encoders.models.storage import fingerprint

log = logging.getLogger(__name__)


def probe(run: ModelOrRun, **settings: Any) -> dict[str, Any]:
    """Score a model's features with a linear probe, beside its controls and baselines, and say what to use.

    `run` is a run folder, a pretrained model's name or a loaded model, which is left unchanged. So is each
    of `against`. The settings are named like the flags of `cpc probe`, and the result is its JSON.

        result = cpc.probe("runs/speech", data="recordings", against="openai/whisper-tiny")
        print(result["accuracy"], result["baselines"], result["verdict"]["text"])
    """
    against = take_against(settings)
    return run_probe(run, override(ProbeConfig(), with_paths(settings)), against=against)


def run_probe(
    run: ModelOrRun, config: ProbeConfig, budget: Budget | None = None, against: Sequence[ModelOrRun] = ()
) -> dict[str, Any]:
    """Give scores as fractions, with the protocol that gave them; docs/probe.md lists the keys.

    Under torchrun, every rank computes a share of the features, and the main rank fits the classifiers.
    """
    device = choose_device(config.device)
    model, others = open_models(run, [*config.against, *against], config.image_size)
    with joined(device) as world, memory_advice("Give --solver sgd, or --device cpu."):
        rows = _rows_with_the_runs_defaults(model, config, world, budget)
        config, leaks, variants = (
            rows.config,
            _leaks(model.origin, rows),
            choices(model, config.layer, rows.pool),
        )
        solver = choose_solver(
            config, rows.rounds[0].task, model.pooled_width(str(variants[0].layer), variants[0].pool)
        )
        start = None if START in others else starting_model(model)
        scores = _score_all(Scorer(rows, solver, device), rows, variants, others, start)
        if late := [
            name for name, score in scores.items() if any(fit.get("converged") is False for fit in score.fits)
        ]:
            log.warning("The probe stopped short of convergence on the features of %s.", some(late))
        own, task = scores["model"].facts, rows.rounds[0].task
        protocol = {
            "run": run_name(run),
            "kind": model.spec.kind,
            "model": fingerprint(model),
            "is_pretrained": model.name is not None,
            "data": [_place(path) for path in config.source.data],
            "train_split": _place(config.source.train_split),
            "test_split": _place(config.source.test_split),
            "label": rows.label,
            "segments": _place(config.segments),
            "group": config.source.group,
            "folds": config.folds,
            **{name: own[name] for name in ("layer", "pool", "features")},
            "asked": {"layer": config.layer, "pool": config.pool},
            "against": list(others),
            **({} if start is None else {START: training_settings(model.origin).get("init")}),
            "image_size": config.image_size or (getattr(start, "image_size", None) if model.name else None),
            "solver": solver.name,
            "sgd_steps": solver.sgd_steps,
            "max_frames": config.max_frames,
            "sampled": rows.is_sample,
            "classes": max(each.task.classes for each in rows.rounds),
            "rows": dict(zip(SPLITS, task.sizes, strict=True))
            | {"test": sum(e.task.sizes[2] for e in rows.rounds)},
            "unlabelled": rows.unlabelled,
            **leaks,
            **comparison_terms(rows.source),
            "fits": {name: score.fits[0] for name, score in scores.items()},
        }
        return probe_result(rows, scores, protocol)


def _rows_with_the_runs_defaults(
    model: Model, config: ProbeConfig, world: World, budget: Budget | None
) -> ProbeRows:
    """Without --data, the run's own serves. Its --group does too, wherever the data has that column."""
    training, source = training_settings(model.origin), config.source
    if not source.data:
        known = {
            name: getattr(source, name) or training.get(name)
            for name in ("data", "train_split", "test_split")
        }
        source = override(source, known | {"data": known["data"] or ()})
    if source.group is None and training.get("group"):
        with suppress(NoSuchColumn):
            rows = ProbeRows(
                model, replace(config, source=replace(source, group=training["group"])), world, budget
            )
            log.info(
                "Groups are the column %s, as in pretraining. --group none makes each file one.",
                training["group"],
            )
            return rows
    source = replace(source, group=None) if source.group == NONE else source
    return ProbeRows(model, replace(config, source=source), world, budget)


def _score_all(
    scorer: Scorer,
    rows: ProbeRows,
    variants: list[Variant],
    others: Mapping[str, OtherModel],
    start: Model | None,
) -> dict[str, Score]:
    source, model, is_whole = rows.source, rows.source.model, rows.is_whole
    plain = [Variant(None, pool) for pool in dict.fromkeys(variant.pool for variant in variants)]
    own: dict[str, Featuriser] = {
        "model": NetworkFeatures(source, model, variants, is_whole),
        "untrained": NetworkFeatures(source, untrained_twin(model), variants, is_whole, caches=False),
        "input": NetworkFeatures(source, None, plain, is_whole),
    }
    if start is not None:
        own[START] = NetworkFeatures(source, start, variants, is_whole)
    # Frames take much room and little decoding. For images it is the other way round.
    for names in [[name] for name in own] if source.has_time else [list(own)]:
        scorer.score({name: own[name] for name in names}, ["model"] if others else [])

    by_frame = rows.pool == "none"
    pools = None if is_whole else ["none"] if by_frame else POOLS_OVER_TIME
    look_ahead = None if is_whole else model.look_ahead(scorer.scores["model"].facts["layer"])
    # With folds, every item is trained on. These features read no label.
    training = [
        each.recording for each in rows.labelled if rows.config.folds or each.recording.split == "train"
    ]
    scorer.score({"classic": ClassicFeatures(source, pools, look_ahead, training)})

    for name, (other, layer, pool) in others.items():
        reader = open_source(other, source.config, completes_splits=False)
        theirs = choices(other, layer, "none" if by_frame else pool)
        scorer.score({name: NetworkFeatures(source, other, theirs, is_whole, reader)}, [name])
        scorer.join(JOINED + name, "model", name)
    return scorer.scores


def _place(path: Path | None) -> str | None:
    return None if path is None else str(path.expanduser().absolute())


def _leaks(run: Path | None, rows: ProbeRows) -> dict[str, Any]:
    """Warn of whatever lets training know the test split, and record it."""
    test, shared = list[Recording](), set[str]()
    for _, task, _ in rows.rounds:
        train, own = (
            [e.recording for e in task.labelled if e.recording.split == s] for s in ("train", "test")
        )
        test, shared = test + own, shared | ({r.group for r in train} & {r.group for r in own})
    if rows.config.source.group and shared:
        column = "--folds" if rows.config.folds else "The split column"
        log.warning("%s puts these groups in both train and test: %s.", column, some(sorted(shared)))
    seen, run_group, overlap = (
        None if run is None else pretrained_on(run),
        training_settings(run).get("group"),
        None,
    )
    if seen is not None:
        by_file = defaultdict(list)
        for span in seen:
            by_file[span.digest].append(span)
        overlap = sum(
            any(s.start < t.end and t.start < s.end for t in rows.source.spans(r) for s in by_file[t.digest])
            for r in test
        )
    if overlap:
        remedy = f"Give both commands the same splits and --group{f' {run_group}' if run_group else ''}."
        log.warning(
            "Pretraining saw %s, without labels, so the score may flatter it. %s",
            counted(overlap, f"test {rows.source.unit}"),
            "With --folds, only pretraining on other data avoids that." if rows.config.folds else remedy,
        )
    return {"pretraining_group": run_group, "test_recordings_in_pretraining": overlap}
