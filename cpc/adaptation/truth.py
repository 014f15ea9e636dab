"""Score predictions against true labels or marks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cpc.adaptation.event_scores import Tally, numbered, tally
from cpc.adaptation.predictions import Predictions
from cpc.adaptation.scores import average_precisions
from cpc.adaptation.targets import as_number
from cpc.adaptation.windows import WholeMark, marks_of
from cpc.data.alignments import segment_at
from cpc.evaluation.comparison import accuracy_row
from cpc.evaluation.label_sets import LabelSets
from cpc.evaluation.labels import Labels


def compare_with_truth(
    found: Predictions, labels: Labels, threshold: float | None = None, empty: str = ""
) -> dict[str, Any]:
    """Give the scores that suit the predictor and the labels. There are none if no label is of use.

    An item whose label is empty counts as the class `empty`, or else is not scored.
    """
    if not labels.in_time:
        cells = np.array([labels.of_item(row) or empty for row in found.rows], object)
        return _of_rows(found, cells)
    marks = {id(recording): own for recording, own in marks_of(labels, found.recordings)}
    marked = [(*each, marks[id(each[0])]) for each in found.by_recording() if id(each[0]) in marks]
    if (classes := found.parts.classes) is None:
        cells = np.full(len(found.rows), "", object)
        for _, rows, spans, own in marked:
            numbers = segment_at(own, spans.mean(1))
            cells[rows] = np.array([*(name for *_, name in own), ""], object)[numbers]
        return _of_rows(found, cells)
    names = {name for *_, own in marked for *_, name in own if name}
    if not marked or (names and not names & set(classes)):
        return {}
    background, scored = found.parts.background, np.concatenate([rows for _, rows, _, _ in marked])
    is_of = np.vstack([_classes_of(spans, own, classes) for _, _, spans, own in marked])
    precisions = average_precisions(found.answers[scored], is_of, classes, background)
    scores: dict[str, Any] = {"average_precision": precisions} if precisions else {}
    if found.has_events:
        # A row with an empty label may be anything, but nothing happens between marks.
        is_complete = bool(background) or (labels.are_marks and found.parts.rule.are_brief)
        tallies = [
            tally(
                found.found(rows, spans, threshold),
                numbered([mark for mark in own if mark[2] != background], classes),
                recording.length if is_complete else None,
            )
            for recording, rows, spans, own in marked
        ]
        scores["events"] = Tally.total(tallies).scores(found.source.model.sample_rate)
    return scores


def _classes_of(spans: np.ndarray, marks: Sequence[WholeMark], classes: list[str]) -> np.ndarray:
    """A window is of a class if half of it, or half of a mark, is shared."""
    is_of = np.zeros((len(spans), len(classes)), bool)
    for start, end, number in numbered(marks, classes):
        shared = np.minimum(spans[:, 1], end) - np.maximum(spans[:, 0], start)
        is_of[:, int(number)] |= 2 * shared >= min(spans[0, 1] - spans[0, 0], end - start)
    return is_of


def _of_numbers(found: Predictions, cells: np.ndarray) -> dict[str, Any]:
    truth = np.array([as_number(cell, found.source.config.reading.decimal) for cell in cells])
    (mean, low, high), truth = found.answers[np.isfinite(truth)].T, truth[np.isfinite(truth)]
    if not len(truth):
        return {}
    covered = float(((low <= truth) & (truth <= high)).mean())
    return {"rows": len(truth), "error": float(np.abs(mean - truth).mean()), "coverage": covered}


def _of_rows(found: Predictions, cells: np.ndarray) -> dict[str, Any]:
    parts, rows = found.parts, np.flatnonzero(cells != "")
    if (classes := parts.classes) is None:
        return _of_numbers(found, cells)
    answers = found.answers[rows]
    if parts.separator is None:
        is_of = cells[rows, None] == np.array(classes, object)
    else:
        is_of = LabelSets(classes, parts.separator).of(cells[rows])
    if not len(rows) or not is_of.any():
        return {}
    scores = {
        "rows": len(rows),
        "average_precision": average_precisions(answers, is_of, classes, parts.background),
    }
    if parts.separator is not None:
        return scores
    is_known, is_unknown = is_of.any(1), found.novelties[rows] > 1
    groups = np.array([found.rows[row].group for row in rows], object)
    return scores | {
        **accuracy_row(answers.argmax(1)[is_known], is_of.argmax(1)[is_known], groups[is_known]),
        "rows": int(is_known.sum()),
        "called_unknown": float(is_unknown[is_known].mean()),
        "other_rows": int((~is_known).sum()),
        "others_called_unknown": float(is_unknown[~is_known].mean()) if not is_known.all() else None,
    }
