"""The one path from columns and alignments to labels, and from those to the rows that a probe classifies."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cpc.data.alignments import segment_at
from cpc.data.items import Item
from cpc.data.listing import require_column
from cpc.data.marks import MARK_COLUMN
from cpc.data.recordings import Recording
from cpc.data.tables import as_seconds
from cpc.evaluation.label_sets import LabelSets, find_label_sets
from cpc.modalities.sequence_source import along_time
from cpc.modalities.source import Source
from encoders.errors import InputError
from encoders.io.names import column_name, respellings
from encoders.io.tables.reading import NONE
from encoders.io.tables.roles import is_id_name
from encoders.messages import counted, some

log = logging.getLogger(__name__)


MOST_SHARED_ROWS = 8192
SOURCE_WORDS = "speaker|talker|author|writer|source|animal|individual|camera|microphone|location|video"


class NoLabels(InputError):
    """The data has nothing that could be a label."""


class Mark(NamedTuple):
    """This is a labelled stretch, in samples of its recording. It may reach beyond either end."""

    start: float
    end: float
    label: str


@dataclass(frozen=True, slots=True)
class Labelled:
    """Holds the rows that one recording or image gives to the probe."""

    recording: Recording
    rows: np.ndarray
    """For each frame, the row that it is averaged into, or -1."""
    labels: np.ndarray
    """For each row, its label as typed."""


def is_source_name(name: str) -> bool:
    """Say whether a column's name is one that people give to where items come from, such as speaker."""
    return is_id_name(name) or bool(re.fullmatch(rf"({SOURCE_WORDS})s?(_?(no|nr|name))?", name))


def label_column(items: Sequence[Item], typed: str | None, group: str | None = None) -> str:
    """Find the column of --label. By default it is label, folder, or the only one that may be a label."""
    if typed is not None:
        return require_column(items, typed, "--label")
    known = dict.fromkeys(name for item in items for name in item.columns)
    default = next((name for name in ("label", "folder") if name in known), None)
    others = [name for name in known if not is_source_name(name) and name != column_name(group or "")]
    if default is None and len(others) == 1:
        return others[0]
    if default is None:
        remedy = f"--label with one of {some(known, 20)}" if known else "a folder per class, a label column"
        raise NoLabels(f"The data has no labels to probe. Give {remedy}, or --segments.")
    return default


def labels_change(source: Source, label: str | None, segments: Path | None) -> bool:
    """Say whether labels belong to moments, and not to whole items."""
    if segments is not None:
        return True
    with suppress(NoLabels):
        label = label or label_column(source.items, None, source.config.group)
    return source.changes(column_name(label or "label"))


class Labels:
    """Reads the labels that --label and --segments name. `items` are those that must have the column."""

    def __init__(
        self,
        source: Source,
        label: str | None,
        segments: Path | None,
        items: Sequence[Item] | None = None,
        separator: str | None = None,
    ) -> None:
        self._source, self._alignments, self._separator = source, None, separator
        self._items = source.items if items is None and segments is None else items or ()
        if segments is None:
            label = label_column(self._items, label, source.config.group)
        else:
            self._alignments = along_time(source, "--segments").alignments(segments, label)
        self.name, self.in_time = label, labels_change(source, label, segments)
        self.are_marks = segments is not None
        if alike := respellings(self._all()):
            log.warning(
                "These labels are spelled almost alike, but count as different classes: %s. If they mean "
                "the same, mend them.",
                some((" and ".join(map(repr, own)) for own in alike), separator="; "),
            )

    def _all(self) -> Iterator[str]:
        if self._alignments is not None:
            return (label for each in self._alignments.values() for *_, label in each.segments)
        if self.in_time:
            return (mark.label for each in self._source.recordings for mark in self.marks(each) or ())
        return (item.columns.get(self.name or "", "") for item in self._items)

    @cached_property
    def sets(self) -> LabelSets | None:
        """These are the classes, if whole items have several labels."""
        if self.in_time:
            if self._separator not in (None, NONE):
                raise InputError("--label-separator is for labels of whole items, not for labels in time.")
            return None
        cells = [*self._all(), *self._merged.values()]
        return find_label_sets(cells, str(self.name), self._separator)

    @cached_property
    def _merged(self) -> dict[object, str]:
        """A manifest may repeat an item for each of its labels. Numbers are more likely several ratings."""
        if (
            self.in_time
            or self._separator == NONE
            or len(set(map(_identity, self._items))) == len(self._items)
        ):
            return {}
        found = defaultdict[object, dict[str, None]](dict)
        for item, label in zip(self._items, self._all(), strict=True):
            found[_identity(item)].update({label: None} if label and as_seconds(label) is None else {})
        return {key: json.dumps(list(own), ensure_ascii=False) for key, own in found.items() if len(own) > 1}

    def each_once(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        """Leave out the rows that only give an earlier one another label."""
        if not self._merged:
            return recordings
        keys = (key if (key := _identity(each.item)) in self._merged else id(each) for each in recordings)
        firsts = dict[object, Recording]()
        for key, recording in zip(keys, recordings, strict=True):
            firsts.setdefault(key, recording)
        return list(firsts.values())

    def of_item(self, recording: Recording) -> str:
        """Give the label of a whole item, which is empty if it has none."""
        merged = self._merged.get(_identity(recording.item)) if self._merged else None
        return merged or recording.item.columns.get(self.name or "", "")

    def marks(self, recording: Recording) -> list[Mark] | None:
        """Give the labels in time. None means that nobody has looked through this recording."""
        source = along_time(self._source, "--segments")
        if self._alignments is not None:
            if (alignment := self._alignments.get(recording.item.path)) is None:
                own = recording.item.columns.get(MARK_COLUMN)
                return [Mark(0, recording.length, own)] if own else None
            origin, rate = source.seconds(recording)[0], source.model.sample_rate
            # Rounded, so that an edge that falls on a frame's centre does so exactly.
            edges = ((np.array([each[:2] for each in alignment.segments]) - origin) * rate).round(5).tolist()
            return [
                Mark(start, end, each[2])
                for (start, end), each in zip(edges, alignment.segments, strict=True)
            ]
        if (track := source.track(recording, self.name or "")) is None:
            return [Mark(0, recording.length, label)] if (label := self.of_item(recording)) else None
        edges = [0, *(np.flatnonzero(track[1:] != track[:-1]) + 1).tolist(), len(track)]
        return [Mark(start, end, track[start]) for start, end in pairwise(edges) if track[start]] or None

    def rows(self, pool: str) -> list[Labelled]:
        """Make a row of each labelled frame, or with pooling of each item or mark.

        A frame goes by its centre.
        """
        source, labelled = self._source, []
        # Most images have the same rows, and a million of them should not each hold a copy.
        whole = lru_cache(MOST_SHARED_ROWS)(lambda frames, label: _rows(np.zeros(frames, int), [label], pool))
        for recording in self.each_once(source.recordings):
            frames = source.frames(recording, pool)
            if self.in_time and (marks := self.marks(recording)):
                segments = segment_at(marks, source.model.geometry.centres(np.arange(frames)))
                if segments.max() >= 0:
                    labelled.append(
                        Labelled(recording, *_rows(segments, [mark.label for mark in marks], pool))
                    )
            elif not self.in_time and (label := self.of_item(recording)):
                labelled.append(Labelled(recording, *whole(frames, label)))
        if source.has_time:
            return labelled
        # SGD reads neighbouring rows together, and a set of images is usually sorted by class.
        return [labelled[index] for index in np.random.default_rng(0).permutation(len(labelled))]


def sample_frames(labelled: list[Labelled], most: int) -> list[Labelled]:
    """Keep at most `most` rows, every one equally likely, and the same ones each time."""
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
    """Count the items and frames that have no label, and say that they are left out."""
    kept = {id(each.recording) for each in labelled}
    missing = [Path(recording.item.name).name for recording in recordings if id(recording) not in kept]
    frames = sum(int(np.count_nonzero(each.rows < 0)) for each in labelled)
    if missing:
        log.warning("Left out %s with no label: %s.", counted(len(missing), unit), some(missing))
    if frames:
        log.info("Left out %s outside the labelled segments.", counted(frames, "frame"))
    return {"recordings": len(missing), "frames": frames}


def _identity(item: Item) -> object:
    return item.name, item.start, item.end


def _rows(segments: np.ndarray, labels: list[str], pool: str) -> tuple[np.ndarray, np.ndarray]:
    marked = segments >= 0
    rows = np.full(len(segments), -1, np.int32)
    if pool != "none":
        sources, rows[marked] = np.unique(segments[marked], return_inverse=True)
    else:
        sources, rows[marked] = segments[marked], np.arange(marked.sum())
    return rows, np.array(labels, dtype=object)[sources]
