"""From the scores of a probe to its result."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cpc.evaluation.comparison import accuracy_row, accuracy_verdict, gain
from cpc.evaluation.intervals import block_scores, is_unbalanced
from cpc.evaluation.precision import METRIC, by_class, compare_precisions, mean_precision, pseudo_values
from cpc.evaluation.rows import ProbeRows
from cpc.evaluation.scoring import Score
from cpc.evaluation.solvers import Marks
from cpc.evaluation.wording import START
from encoders.errors import InputError
from encoders.messages import some

log = logging.getLogger(__name__)

CONTROLS = ("chance", "input", "untrained")


def probe_result(rows: ProbeRows, scores: Mapping[str, Score], protocol: dict[str, Any]) -> dict[str, Any]:
    """Set the rows side by side, with their intervals and the verdict."""
    return (_result_for_sets if rows.sets else _result)(rows, scores, protocol)


def _test_groups(rows: ProbeRows) -> np.ndarray:
    tested = [each for turn in rows.rounds for each in turn.task.labelled if each.recording.split == "test"]
    groups = pd.factorize(np.array([each.recording.group for each in tested], object))[0]
    return groups.repeat([len(each.labels) for each in tested])


def _blocks(values: np.ndarray, rows: ProbeRows, protocol: dict[str, Any]) -> dict[str, Any]:
    """The model's score in parts, with a digest that is equal for results that have the same parts.

    It holds no folder and no frame, so that it does not depend on where the data lies, or on the model.
    """
    tested = [e.recording for turn in rows.rounds for e in turn.task.labelled if e.recording.split == "test"]
    groups = pd.factorize(np.array([each.group for each in tested], object))[0].tolist()
    task = [protocol["label"], Path(protocol["segments"] or "").name, protocol["folds"]]
    test = ascii([task, groups, [Path(each.item.name).name for each in tested]])
    return {"test": hashlib.sha256(test.encode()).hexdigest()[:16], "scores": values.round(9).tolist()}


def _summary(table: dict[str, dict[str, Any]], metric: str, protocol: dict[str, Any]) -> dict[str, Any]:
    own = (metric, "accuracy", "balanced_accuracy", "macro_f1", "interval")
    start = [START] if START in protocol else []
    return {
        **{key: table["model"][key] for key in own},
        "controls": {name: table[name][metric] for name in CONTROLS},
        "baselines": {name: table[name][metric] for name in ("classic", *start, *protocol["against"])},
        "gains": {name: table[name]["gain"] for name in (*CONTROLS, *start)},
        "rows": table,
    }


def _result_for_sets(
    rows: ProbeRows, scores: Mapping[str, Score], protocol: dict[str, Any]
) -> dict[str, Any]:
    assert rows.sets is not None
    truths = [np.asarray(each.task.is_of)[each.task.ranges[2].start :] for each in rows.rounds]
    is_of, groups = np.concatenate(truths), _test_groups(rows)
    if not is_of.any():
        raise InputError("No item of the test split has any class, so there is nothing to score.")
    if absent := [name for name, own in zip(rows.sets.classes, is_of.T, strict=True) if not own.any()]:
        log.warning("Classes that the test split lacks are not scored: %s.", some(absent))
    protocol |= {"metric": METRIC, "test_groups": int(groups.max()) + 1, "unbalanced": False}
    answers = {name: np.concatenate(score.marks) for name, score in scores.items()}
    table, said = compare_precisions(answers, is_of, groups, protocol)
    table = {name: row | (scores[name].facts if name in scores else {}) for name, row in table.items()}
    result = _summary(table, METRIC, protocol) | {
        "average_precision": by_class(answers["model"], is_of, rows.sets.classes),
        "verdict": said,
        "top5_accuracy": None,
        "top5_controls": dict.fromkeys(CONTROLS),
        "confusion": None,
        "blocks": _blocks(pseudo_values(answers["model"], is_of, groups), rows, protocol),
        "protocol": protocol,
    }
    if len(rows.rounds) > 1:
        result["folds"] = {
            each.name: {
                name: mean_precision(score.marks[number], truths[number]) for name, score in scores.items()
            }
            for number, each in enumerate(rows.rounds)
        }
    return result


def _result(rows: ProbeRows, scores: Mapping[str, Score], protocol: dict[str, Any]) -> dict[str, Any]:
    tasks = [each.task for each in rows.rounds]
    names = list(dict.fromkeys(name for task in tasks for name in task.names))
    # Each round has numbered the classes in its own way.
    renumbered = [pd.Index(names).get_indexer(pd.Index(task.names)) for task in tasks]
    own_truths = [task.labels.split(task.sizes)[2].numpy() for task in tasks]
    if unseen := {
        t.names[n] for t, own in zip(tasks, own_truths, strict=True) for n in own[own >= t.classes].tolist()
    }:
        log.warning("Test classes that train lacks count as errors: %s.", some(sorted(unseen)))
    truth = np.concatenate([numbers[own] for numbers, own in zip(renumbered, own_truths, strict=True)])
    groups = _test_groups(rows)

    marks = {}
    for name, score in scores.items():
        rounds = [
            own._replace(guess=numbers[own.guess])
            for numbers, own in zip(renumbered, score.marks, strict=True)
        ]
        marks[name] = Marks(*map(np.concatenate, zip(*rounds, strict=True)))
    commonest = np.argsort(-np.bincount(truth), kind="stable")
    marks["chance"] = Marks(
        np.full_like(truth, commonest[0]), truth == commonest[0], np.isin(truth, commonest[:5])
    )

    hits = {name: each.top1 for name, each in marks.items()}
    table = {
        name: accuracy_row(each.guess, truth, groups)
        | {"gain": gain(hits["model"], each.top1, groups)}
        | (scores[name].facts if name in scores else {})
        for name, each in marks.items()
    }
    pairs, counts = np.unique(np.stack([truth, marks["model"].guess], 1), axis=0, return_counts=True)
    top5 = {
        name: float(each.top5.mean()) if protocol["classes"] > 5 else None for name, each in marks.items()
    }
    protocol |= {"test_groups": int(groups.max()) + 1, "unbalanced": is_unbalanced(truth)}
    result = {
        **_summary(table, "accuracy", protocol),
        "verdict": accuracy_verdict(hits, groups, protocol),
        "top5_accuracy": top5["model"],
        "top5_controls": {name: top5[name] for name in CONTROLS},
        "confusion": {"classes": names, "counts": np.column_stack([pairs, counts]).tolist()},
        "blocks": _blocks(block_scores(hits["model"], groups), rows, protocol),
        "protocol": protocol,
    }
    if len(rows.rounds) > 1:
        result["folds"] = {
            each.name: {name: float(score.marks[number].top1.mean()) for name, score in scores.items()}
            for number, each in enumerate(rows.rounds)
        }
    return result
