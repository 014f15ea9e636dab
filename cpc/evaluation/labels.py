"""Decide what the probe classifies: which frames form each row, and its label."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cpc.data.alignments import Alignment
from cpc.data.corpus import Recording
from cpc.data.items import Item
from cpc.data.manifest import require_column
from cpc.messages import counted, some
from encoders.audio_model import AudioModel
from encoders.errors import InputError

log = logging.getLogger(__name__)

MIN_FRAME_SECONDS = 0.01


class NoLabels(InputError):
    pass


@dataclass(frozen=True, slots=True)
class Labelled:
    """The rows that one recording or image gives to the probe."""

    recording: Recording
    rows: np.ndarray
    """For each frame, the row that it is averaged into, or -1."""
    labels: np.ndarray
    """For each row, its label as typed."""


def label_column(items: Sequence[Item], typed: str | None) -> str:
    if typed is not None:
        return require_column(items, typed, "--label")
    known = dict.fromkeys(name for item in items for name in item.columns)
    default = next((name for name in ("label", "folder") if name in known), None)
    if default is None:
        remedy = f"--label with one of {some(known, 20)}" if known else "a folder per class, a label column"
        raise NoLabels(f"The data has no labels to probe. Give {remedy}, or --segments.")
    return default


def label_by_column(
    recordings: Sequence[Recording], model: AudioModel, column: str, pool: bool
) -> list[Labelled]:
    labelled = []
    for recording in recordings:
        if label := recording.item.columns.get(column):
            frames = model.geometry.frames(recording.length)
            labelled.append(_rows(recording, np.zeros(frames, int), [label], pool))
    return labelled


def time_tolerance(model: AudioModel) -> float:
    """How many seconds labels may run past their audio."""
    return 2 * max(model.geometry.hop / model.sample_rate, MIN_FRAME_SECONDS) + 1e-9


def label_by_time(
    recordings: Sequence[Recording],
    model: AudioModel,
    alignments: dict[Path, Alignment],
    file_lengths: Sequence[int],
    pool: bool,
) -> list[Labelled]:
    """Each frame takes the label at its centre."""
    tolerance, labelled = time_tolerance(model), []
    for recording in recordings:
        if (alignment := alignments.get(recording.item.path)) is None:
            continue
        alignment.require_fit(
            recording.item.path, file_lengths[recording.source] / model.sample_rate, tolerance
        )
        times = model.frame_times(model.geometry.frames(recording.length)).numpy()
        segments = alignment.segment_at((times + recording.start / model.sample_rate).round(9))
        if segments.max() >= 0:
            labelled.append(_rows(recording, segments, [label for *_, label in alignment.segments], pool))
    return labelled


def sample_frames(labelled: list[Labelled], most: int) -> list[Labelled]:
    """At most `most` rows, every one equally likely, and the same ones each time."""
    counts, rng = np.array([len(each.labels) for each in labelled]), np.random.default_rng(0)
    if counts.sum() <= most:
        return labelled
    sampled = []
    for each, count in zip(labelled, rng.multivariate_hypergeometric(counts, most), strict=True):
        if count:
            chosen = np.sort(rng.choice(len(each.labels), count, replace=False))
            numbers = np.full(len(each.labels) + 1, -1, each.rows.dtype)  # The last is for unlabelled frames.
            numbers[chosen] = np.arange(count)
            sampled.append(Labelled(each.recording, numbers[each.rows], each.labels[chosen]))
    return sampled


def count_unlabelled(
    recordings: Sequence[Recording], labelled: Sequence[Labelled], unit: str
) -> dict[str, int]:
    kept = {id(each.recording) for each in labelled}
    missing = [Path(recording.item.name).name for recording in recordings if id(recording) not in kept]
    frames = sum(int(np.count_nonzero(each.rows < 0)) for each in labelled)
    if missing:
        log.warning("Left out %s with no label: %s.", counted(len(missing), unit), some(missing))
    if frames:
        log.info("Left out %s outside the labelled segments.", counted(frames, "frame"))
    return {"recordings": len(missing), "frames": frames}


def _rows(recording: Recording, segments: np.ndarray, labels: list[str], pool: bool) -> Labelled:
    marked = segments >= 0
    rows = np.full(len(segments), -1, np.int32)
    if pool:
        sources, rows[marked] = np.unique(segments[marked], return_inverse=True)
    else:
        sources, rows[marked] = segments[marked], np.arange(marked.sum())
    return Labelled(recording, rows, np.array(labels, dtype=object)[sources])
