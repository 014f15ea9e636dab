"""The linear probe: a run's features against chance, the raw input and the same network untrained."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from cpc.data.cache_files import cache_folder
from cpc.data.seen import pretrained_on
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.intervals import accuracy_interval, balanced_accuracy, difference_interval
from cpc.evaluation.knn import Neighbours, choose_neighbours
from cpc.evaluation.logistic import Classifier, LogisticProblem, fit_with_validation
from cpc.evaluation.rows import ProbeRows
from cpc.evaluation.sampling import Budget
from cpc.evaluation.sgd import default_steps, fit_by_sgd
from cpc.evaluation.task import ProbeTask
from cpc.features.store import FeatureStore
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import override
from cpc.runtime.world import joined
from encoders.messages import counted, some
from encoders.models.build import ModelOrRun, as_model, run_name
from encoders.models.description import CONFIG_FILE, read_config
from encoders.models.storage import fingerprint

log = logging.getLogger(__name__)

CONTROLS = ("chance", "input", "untrained")
# L-BFGS holds a few arrays of rows by features, and one of rows by classes.
MAX_NUMBERS_IN_MEMORY = 1 << 27


class Marks(NamedTuple):
    """Holds each row's first guess, whether that was its label, and whether the first five held it."""

    guess: np.ndarray
    top1: np.ndarray
    top5: np.ndarray


def probe(run: ModelOrRun, **settings: Any) -> dict[str, Any]:
    """Score a model's features with a linear probe, beside chance, the raw input and the untrained network.

    `run` is a run folder or a loaded model, which is left unchanged. The settings are named like the flags
    of `cpc probe`. The result is its JSON: `accuracy`, `interval`, `controls`, `gains` and `protocol`.

        result = cpc.probe("runs/speech", data="recordings")
        print(result["accuracy"], result["controls"]["untrained"])
    """
    return run_probe(run, override(ProbeConfig(), settings))


def run_probe(run: ModelOrRun, config: ProbeConfig, budget: Budget | None = None) -> dict[str, Any]:
    """Give scores as fractions, with the protocol that gave them; docs/probe.md lists the keys.

    Under torchrun, every rank computes a share of the features, and the main rank fits the classifiers.
    """
    device, model = choose_device(config.device), as_model(run)
    with joined(device) as world, memory_advice("Give --solver sgd, or --device cpu."):
        features = ProbeRows(model, config, world, budget)
        leaks = _leaks(model.origin, features, config.source.group)
        sgd_steps = _sgd_steps(config, features.task, features.dim)
        marks, fits = {}, {}
        on_disk = sgd_steps or len(features.task.labels) * features.dim > MAX_NUMBERS_IN_MEMORY
        for name, store in features.stores(
            device, cache_folder(config.source.cache_dir) if on_disk else None
        ):
            if world.is_main:
                log.info("Probing the %s features.", name)
                marks[name], fits[name] = (
                    _vote_and_score(store, features.task)
                    if config.solver == "knn"
                    else fit_and_score(store, features.task, sgd_steps, device)
                )
                if fits[name].get("converged") is False:
                    log.warning("The probe on the %s features stopped short of convergence.", name)
            del store
        protocol = {
            "run": run_name(run),
            "kind": model.spec.kind,
            "model": fingerprint(model),
            "data": [_place(path) for path in config.source.data],
            "train_split": _place(config.source.train_split),
            "test_split": _place(config.source.test_split),
            "label": features.label,
            "segments": _place(config.segments),
            "group": config.source.group,
            "layer": features.layer,
            "pool": features.pool,
            "features": features.dim,
            "solver": "knn" if config.solver == "knn" else "sgd" if sgd_steps else "lbfgs",
            "sgd_steps": sgd_steps,
            "max_frames": config.max_frames,
            "sampled": features.is_sample,
            **features.task.protocol(),
            "unlabelled": features.unlabelled,
            **leaks,
            "fits": fits,
        }
        return world.on_main_rank(lambda: _scores(features.task, marks) | {"protocol": protocol})


def _place(path: Path | None) -> str | None:
    return None if path is None else str(path.expanduser().absolute())


def _scores(task: ProbeTask, marks: dict[str, Marks]) -> dict[str, Any]:
    truth = task.labels.split(task.sizes)[2].numpy()
    if unseen := [task.names[number] for number in np.unique(truth[truth >= task.classes])]:
        log.warning("Test classes that train lacks count as errors: %s.", some(unseen))
    commonest = np.argsort(-np.bincount(truth), kind="stable")
    marks["chance"] = Marks(
        np.full_like(truth, commonest[0]), truth == commonest[0], np.isin(truth, commonest[:5])
    )
    hits = marks["model"].top1
    pairs, counts = np.unique(np.stack([truth, marks["model"].guess], 1), axis=0, return_counts=True)
    top5 = {name: float(each.top5.mean()) if task.classes > 5 else None for name, each in marks.items()}
    return {
        "accuracy": float(hits.mean()),
        "balanced_accuracy": balanced_accuracy(hits, truth),
        "interval": list(accuracy_interval(hits, task.test_groups)),
        "controls": {name: float(marks[name].top1.mean()) for name in CONTROLS},
        "gains": {name: _gain(hits, marks[name].top1, task.test_groups) for name in CONTROLS},
        "top5_accuracy": top5["model"],
        "top5_controls": {name: top5[name] for name in CONTROLS},
        "confusion": {"classes": task.names, "counts": np.column_stack([pairs, counts]).tolist()},
    }


def fit_and_score(
    store: FeatureStore, task: ProbeTask, sgd_steps: int | None, device: torch.device
) -> tuple[Marks, dict[str, Any]]:
    """Give the marks on the test split, and how the fit went."""
    (train, val, test), (train_y, val_y, _) = task.ranges, task.labels.split(task.sizes)
    if sgd_steps:
        classifier = fit_by_sgd(store, task.labels, train, val, sgd_steps, device)
    else:
        problem, known = LogisticProblem(store.read(train), train_y, device), val_y < task.classes
        classifier = fit_with_validation(problem, store.read(val)[known], val_y[known])
    validation = float(mark(classifier, store, task.labels, val).top1.mean())
    fit = {"penalty": classifier.penalty, "converged": classifier.converged, "val_accuracy": validation}
    return mark(classifier, store, task.labels, test), fit


def _vote_and_score(store: FeatureStore, task: ProbeTask) -> tuple[Marks, dict[str, Any]]:
    train, val, test = task.ranges
    voters, validation = choose_neighbours(store, task.labels, train, val)
    return mark(voters, store, task.labels, test), {"neighbours": voters.count, "val_accuracy": validation}


def mark(
    classifier: Classifier | Neighbours, store: FeatureStore, labels: torch.Tensor, rows: range
) -> Marks:
    """Classify these rows of the store, and compare the guesses with their labels."""
    guesses = min(5, classifier.classes)
    best = torch.empty(len(rows), guesses, dtype=torch.int32)
    for place, x in store.chunks(rows):
        best[place.start - rows.start : place.stop - rows.start] = classifier.logits(x).topk(guesses).indices
    right = best == labels[rows.start : rows.stop, None].int()
    return Marks(best[:, 0].long().numpy(), right[:, 0].numpy(), right.any(1).numpy())


def _sgd_steps(config: ProbeConfig, task: ProbeTask, dim: int) -> int | None:
    """None chooses L-BFGS."""
    is_large = len(task.labels) * max(dim, task.classes) > MAX_NUMBERS_IN_MEMORY
    if config.solver == "sgd" or (config.solver == "auto" and (is_large or config.sgd_steps)):
        return config.sgd_steps or default_steps(task.sizes[0])
    return None


def _gain(model: np.ndarray, control: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    low, high = difference_interval(model, control, groups)
    return {"difference": float(model.mean() - control.mean()), "interval": [low, high], "above": low > 0}


def _leaks(run: Path | None, features: ProbeRows, group: str | None) -> dict[str, Any]:
    """Warn of whatever lets training know the test split, and record it."""
    labelled = features.task.labelled
    train, test = ([e.recording for e in labelled if e.recording.split == s] for s in ("train", "test"))
    if group and (shared := {r.group for r in train} & {r.group for r in test}):
        log.warning("The split column puts these groups in both train and test: %s.", some(sorted(shared)))
    seen = overlap = run_group = None
    if run is not None and (run / CONFIG_FILE).is_file():
        seen, run_group = pretrained_on(run), read_config(run).get("training", {}).get("group")
    if seen is not None:
        by_file = defaultdict(list)
        for span in seen:
            by_file[span.digest].append(span)
        overlap = sum(
            any(
                s.start < t.end and t.start < s.end
                for t in features.source.spans(r)
                for s in by_file[t.digest]
            )
            for r in test
        )
    if overlap:
        log.warning(
            "Pretraining saw %s, without labels, so the score may flatter it. Give both commands the same "
            "splits and %s.",
            counted(overlap, f"test {features.source.unit}"),
            f"--group {run_group}" if run_group else "--group",
        )
    return {"pretraining_group": run_group, "test_recordings_in_pretraining": overlap}
