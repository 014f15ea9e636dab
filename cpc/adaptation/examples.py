"""The labelled items, or windows of them. Each is encoded on its own, so none knows its neighbours."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cpc.adaptation.config import AdaptConfig
from cpc.data.recordings import Recording
from cpc.data.splits import with_test_named
from cpc.evaluation.label_sets import LabelSets
from cpc.evaluation.labels import Labels
from cpc.modalities.sequence_source import SequenceSource, along_time
from cpc.modalities.source import Source, open_source
from encoders.errors import InputError
from encoders.messages import counted, some
from encoders.models.base import Model

log = logging.getLogger(__name__)

MOST_WINDOWS_A_MARK, LEAST_BACKGROUND, BACKGROUND_A_MARK = 10, 200, 4
# With fewer recordings than this and no --group, stretches of time serve as groups.
ENOUGH_GROUPS, TIME_BLOCKS = 5, 10
WholeMark = tuple[int, int, str]
"""A `Mark` in whole samples, cut to its recording."""


@dataclass(frozen=True)
class Examples:
    """The labelled rows come first, and `labels` is as long as they are."""

    source: Source
    recordings: list[Recording]
    labels: np.ndarray
    """As typed."""
    is_central: np.ndarray
    """Whether a row is the one that stands for its mark."""
    name: str
    """Of the label, for messages."""
    window: int | None
    """In samples, if labels belong to moments."""
    by_time: bool = False
    """Whether the groups are only stretches of the same few recordings."""
    sets: LabelSets | None = None

    @property
    def groups(self) -> np.ndarray:
        """Each row's group has a number."""
        return pd.factorize(np.array([recording.group for recording in self.recordings], object))[0]

    @property
    def is_test(self) -> np.ndarray:
        """This is true for each row of the test split."""
        return np.array([recording.split == "test" for recording in self.recordings])

    def in_random_order(self, seed: int) -> np.ndarray:
        """List the rows outside the test split, labelled or not."""
        return np.random.default_rng(seed).permutation(np.flatnonzero(~self.is_test))


def find_examples(model: Model, config: AdaptConfig) -> Examples:
    """Open the data, and list its labelled rows and then its unlabelled ones."""
    data = replace(
        config.source, data=(*config.source.data, *config.unlabelled) if config.source.data else ()
    )
    source = open_source(model, data, completes_splits=False)
    own = recordings = with_test_named(source.recordings)
    if config.unlabelled:
        listed = {item.path for item in open_source(model, config.source, False).items}
        own = list(
            {(r.source, r.start, r.length): r for r in reversed(own) if r.item.path in listed}.values()
        )[::-1]
    rest = [r for r in recordings if config.unlabelled and r.item.path not in listed]
    found = Labels(
        source, config.label, config.segments, [recording.item for recording in own], config.label_separator
    )
    sets, own = found.sets, list(found.each_once(own))
    name = found.name or "the marks"
    if found.in_time:
        return _in_time(along_time(source, "--segments"), list(marks_of(found, own)), own, rest, name, config)
    if config.background or config.seconds:
        raise InputError("--background and --seconds are for labels in time. Give --segments too.")
    labelled = [recording for recording in own if found.of_item(recording)]
    missing = [recording for recording in own if not found.of_item(recording)]
    if missing:
        log.warning(
            "The column %s (--label) is empty for %s, which count as unlabelled: %s.",
            *(name, counted(len(missing), source.unit), some(r.item.name for r in missing)),
        )
    labels = np.array([found.of_item(recording) for recording in labelled], object)
    return Examples(
        source, [*labelled, *missing, *rest], labels, np.ones(len(labels), bool), name, None, sets=sets
    )


def unreadable(names: Sequence[str]) -> InputError:
    """Make the complaint about examples that cannot be read."""
    return InputError(f"Cannot read {some(names)}. Mend or remove them, or give --cache on.")


def cut(recording: Recording, start: int, window: int) -> Recording:
    """Cut a window out of a recording, and move it inwards if it would jut out."""
    start = max(0, min(start, recording.length - window))
    return replace(recording, start=recording.start + int(start), length=min(window, recording.length))


def window_of(source: Source, seconds: float) -> int:
    """Convert --seconds to samples, and refuse less than a frame."""
    model = along_time(source, "--seconds").model
    least, rate = model.geometry.min_samples, model.sample_rate
    if not np.isfinite(seconds) or round(seconds * rate) < least:
        raise InputError(f"--seconds must be at least {least / rate:g}, which is one frame.")
    return round(seconds * rate)


def marks_of(labels: Labels, recordings: Sequence[Recording]) -> Iterator[tuple[Recording, list[WholeMark]]]:
    """Yield the marks within each recording that has been looked through, even if nothing was found."""
    for recording in recordings:
        if (marks := labels.marks(recording)) is not None:
            whole, last = ((round(start), round(end), text) for start, end, text in marks), recording.length
            yield (
                recording,
                [(max(0, a), min(b, last), text) for a, b, text in whole if a < last and b >= (a < 0)],
            )


def _in_time(
    source: SequenceSource,
    marked: list[tuple[Recording, list[WholeMark]]],
    own: Sequence[Recording],
    rest: Sequence[Recording],
    name: str,
    config: AdaptConfig,
) -> Examples:
    lengths = [end - start for _, marks in marked for start, end, label in marks if label]
    if not lengths:
        raise InputError("No mark lies within the data. Check --segments and --label, and the unit of time.")
    window, rng = _window(source, lengths, config.seconds), np.random.default_rng(config.seed)
    by_time = (
        config.source.group is None and len({recording.group for recording, _ in marked}) < ENOUGH_GROUPS
    )
    # If each recording has one class, its stretches would be told apart by the recording alone.
    by_time &= bool(config.background) or any(len({label for *_, label in marks}) > 1 for _, marks in marked)
    found, unmarked, blocks = (
        list[tuple[Recording, str, bool]](),
        list[Recording](),
        defaultdict[str, int](int),
    )
    totals = pd.Series([r.length for r, _ in marked]).groupby([r.group for r, _ in marked]).sum()

    def placed(recording: Recording, start: int, home: int) -> Recording:
        block = TIME_BLOCKS * (blocks[recording.group] + home) // totals[recording.group]
        return replace(
            cut(recording, start, window), group=f"{recording.group}:{block}" if by_time else recording.group
        )

    for recording, marks in marked:
        is_free, taken = np.ones(max(1, recording.length // window), bool), -window
        for start, end, label in sorted(marks):
            # A point may lie anywhere in what it marks.
            is_free[
                max(0, min(start, end - window // 2)) // window : max(end - 1, start + window // 2) // window
                + 1
            ] = False
            count = min(max(1, (end - start) // window), MOST_WINDOWS_A_MARK)
            centres = start + ((np.arange(count) + 0.5) * (end - start) / count).astype(int)
            # A label that changes with every row would give windows that are nearly the same.
            if label and (config.segments or centres[0] - taken >= window // 2):
                taken = centres[-1]
                windows = [placed(recording, at - window // 2, start) for at in centres]
                before = found[-1][0] if found and found[-1][0].source == recording.source else None
                if (
                    before
                    and before.group != windows[0].group
                    and windows[0].start < before.start + before.length
                ):
                    # Windows that share samples stay together. An unbroken chain of them has to be cut.
                    windows = (
                        [replace(each, group=before.group) for each in windows]
                        if config.segments
                        else windows[1:]
                    )
                found += [(each, label, index == len(windows) // 2) for index, each in enumerate(windows)]
        unmarked += [placed(recording, start, start) for start in (np.flatnonzero(is_free) * window).tolist()]
        blocks[recording.group] += recording.length
    unmarked = [unmarked[index] for index in rng.permutation(len(unmarked))]
    if config.background:
        if not unmarked:
            raise InputError("--background: no whole window is unmarked. Lower --seconds, or leave it out.")
        count = max(LEAST_BACKGROUND, BACKGROUND_A_MARK * len(found))
        found, unmarked = (
            found + [(each, config.background, True) for each in unmarked[:count]],
            unmarked[count:],
        )
    seen = {id(recording) for recording, _ in marked}
    others = [*rest, *(recording for recording in own if id(recording) not in seen)]
    unmarked += [
        cut(r, start, window) for r in others for start in range(0, max(1, r.length - window + 1), window)
    ]
    log.info(
        "Labels are in time, so each example is a window of %s (--seconds).", source.model.duration(window)
    )
    recordings, labels, is_central = zip(*found, strict=True)
    return Examples(
        source,
        [*recordings, *unmarked],
        np.array(labels, object),
        np.array(is_central),
        name,
        window,
        by_time,
    )


def _window(source: SequenceSource, lengths: list[int], seconds: float | None) -> int:
    if seconds is not None:
        return window_of(source, seconds)
    return int(max(source.model.geometry.min_samples, source.example_samples(float(np.median(lengths)))))
