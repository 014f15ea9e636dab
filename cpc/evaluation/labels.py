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
from cpc.modalities.sequence_source import SequenceSource
from encoders.errors import InputError
from encoders.messages import counted, some
from encoders.models.sequence import SequenceModel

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


def label_by_column(source: SequenceSource, column: str, pool: bool) -> list[Labelled]:
    """A label that changes within a recording makes a segment of each run."""
    labelled = []
    for recording in source.recordings:
        if (track := source.track(recording, column)) is not None:
            starts = np.concatenate([[True], track[1:] != track[:-1]])
            if (segments := np.where(track == "", -1, starts.cumsum() - 1)).max() >= 0:
                labelled.append(_rows(recording, segments, list(track[starts]), pool))
        elif label := recording.item.columns.get(column):
            labelled.append(_rows(recording, np.zeros(source.frames(recording), int), [label], pool))
    return labelled


def time_tolerance(model: SequenceModel) -> float:
    """How many seconds labels may run past their audio."""
    return 2 * max(model.geometry.hop / model.sample_rate, MIN_FRAME_SECONDS) + 1e-9


def label_by_time(source: SequenceSource, alignments: dict[Path, Alignment], pool: bool) -> list[Labelled]:
    """Each frame takes the label at its centre."""
    model, labelled = source.model, []
    for recording in source.recordings:
        if (alignment := alignments.get(recording.item.path)) is None:
            continue
        times = model.frame_times(source.frames(recording)).numpy()
        segments = alignment.segment_at((times + source.seconds(recording)[0]).round(9))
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
