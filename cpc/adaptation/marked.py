"""Examples from marks in long recordings, and the sliding windows on which a detector is tried."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cpc.adaptation.config import AdaptConfig
from cpc.adaptation.windows import (
    ENOUGH_GROUPS,
    TIME_BLOCKS,
    WholeMark,
    cut,
    first_reaching,
    sliding,
    spans_in,
    stretches,
    window_of,
)
from cpc.data.recordings import Recording
from cpc.modalities.sequence_source import SequenceSource
from encoders.errors import InputError

MOST_WINDOWS_A_MARK, LEAST_BACKGROUND, BACKGROUND_A_MARK = 10, 200, 4
# A sliding window teaches a mark if they share so much of the shorter, and background up to so much.
LEAST_SHARE_OF_MARK, MOST_SHARE_OF_BACKGROUND = 0.75, 0.45
BRIEF_WINDOWS, MOST_WINDOWS_OF_ROWS, CONTINUOUS_SHARE = 2, 3000, 0.9


class Example(NamedTuple):
    """This is a labelled window."""

    window: Recording
    label: str
    is_central: bool


class Trial(NamedTuple):
    """Holds a stretch of a marked recording as a detector meets it. Places are in samples."""

    windows: list[Recording]
    spans: np.ndarray
    labels: np.ndarray
    """It says what each window can teach, and is empty where that is unclear."""
    touches_mark: np.ndarray
    marks: list[WholeMark]


class Marked:
    """Cuts windows out of the recordings that have been looked through, and gives each its group."""

    def __init__(
        self, source: SequenceSource, marked: list[tuple[Recording, list[WholeMark]]], config: AdaptConfig
    ) -> None:
        lengths = [end - start for _, marks in marked for start, end, label in marks if label]
        if not lengths:
            raise InputError(
                "No mark lies within the data. Check --segments and --label, and the unit of time."
            )
        usual, self._marked, self._config = float(np.median(lengths)), marked, config
        self.window = (
            int(max(source.model.geometry.min_samples, source.example_samples(usual)))
            if config.seconds is None
            else window_of(source, config.seconds)
        )
        # A label that flickers has many short runs, so brief events are told by where the marked time lies.
        events = np.sort(
            [b - a for _, own in marked for a, b, label in own if label not in ("", config.background)]
        )
        self._are_short = not len(events) or bool(
            events[events.cumsum().searchsorted(events.sum() / 2)] < BRIEF_WINDOWS * self.window
        )
        is_continuous = events.sum() > CONTINUOUS_SHARE * sum(recording.length for recording, _ in marked)
        self.are_brief = self._are_short and (bool(config.background) or not is_continuous)
        """Whether the marks are brief events. If not, they are segments."""
        # Where each row has a label, examples follow the time, so their accuracy is that of the rows.
        self._spacing = max(self.window, sum(lengths) // MOST_WINDOWS_OF_ROWS)
        # If each recording has one class, its stretches would be told apart by the recording alone.
        self.by_time = (
            config.source.group is None
            and len({recording.group for recording, _ in marked}) < ENOUGH_GROUPS
            and (bool(config.background) or any(len({mark[2] for mark in own}) > 1 for _, own in marked))
        )
        self._totals, self._offsets = defaultdict[str, int](int), dict[int, int]()
        for recording, _ in marked:
            self._offsets[id(recording)] = self._totals[recording.group]
            self._totals[recording.group] += recording.length

    def examples(self) -> tuple[list[Example], list[Recording]]:
        """Give the labelled windows, and the unmarked ones that are left, in random order."""
        found, unmarked = list[Example](), list[Recording]()
        for recording, marks in self._marked:
            found += self._of_marks(recording, marks)
            unmarked += self._unmarked(recording, marks)
        unmarked = [unmarked[n] for n in np.random.default_rng(self._config.seed).permutation(len(unmarked))]
        if not (background := self._config.background):
            return found, unmarked
        if not unmarked and all(each.label != background for each in found):
            raise InputError("--background: no whole window is unmarked. Lower --seconds, or leave it out.")
        count = max(LEAST_BACKGROUND, BACKGROUND_A_MARK * len(found))
        return found + [Example(each, background, True) for each in unmarked[:count]], unmarked[count:]

    def trials(self, most_windows: int) -> list[Trial]:
        """Cut up the recordings outside the test split. Of too many, half of those kept have marks."""
        every = [
            trial for each in self._marked if each[0].split != "test" for trial in self._trials_of(*each)
        ]
        order = np.random.default_rng(self._config.seed).permutation(len(every)).tolist()
        sizes = np.array([len(each.windows) for each in every])
        with_marks = first_reaching([n for n in order if every[n].marks], sizes, most_windows // 2)
        chosen = first_reaching(list(dict.fromkeys([*with_marks, *order])), sizes, most_windows)
        return [every[number] for number in sorted(chosen)]

    def _home(self, mark_start: int, centre: Any) -> Any:
        """The windows of a mark stay in one group, but a label of rows may last through many."""
        return mark_start if self._config.segments or self._are_short else centre

    def _grouped(self, window: Recording, recording: Recording, home: int) -> Recording:
        if not self.by_time:
            return window
        block = TIME_BLOCKS * (self._offsets[id(recording)] + home) // self._totals[recording.group]
        return replace(window, group=f"{recording.group}:{block}")

    def _of_marks(self, recording: Recording, marks: Sequence[WholeMark]) -> list[Example]:
        found, window, taken = list[Example](), self.window, -self.window
        for start, end, label in sorted(marks):
            count = max(1, (end - start) // self._spacing)
            if self._config.segments:
                count = min(max(1, (end - start) // window), MOST_WINDOWS_A_MARK)
            elif not self._are_short and 2 * (end - start) < window:
                continue  # Most of its window would be of other classes.
            centres = start + ((np.arange(count) + 0.5) * (end - start) / count).astype(int)
            # A label that changes with every row would give windows that are nearly the same.
            if not label or not (self._config.segments or centres[0] - taken >= window // 2):
                continue
            taken, before = centres[-1], found[-1].window if found else None
            own = [
                self._grouped(cut(recording, at - window // 2, window), recording, self._home(start, at))
                for at in centres
            ]
            if before and before.group != own[0].group and own[0].start < before.start + before.length:
                # Windows that share samples stay together. An unbroken chain of them has to be cut.
                own = (
                    [replace(each, group=before.group) for each in own] if self._config.segments else own[1:]
                )
            found += [Example(each, label, index == len(own) // 2) for index, each in enumerate(own)]
        return found

    def _unmarked(self, recording: Recording, marks: Sequence[WholeMark]) -> Iterator[Recording]:
        is_free, half = np.ones(max(1, recording.length // self.window), bool), self.window // 2
        for start, end, _ in marks:
            # A point may lie anywhere in what it marks.
            first, last = max(0, min(start, end - half)), max(end - 1, start + half)
            is_free[first // self.window : last // self.window + 1] = False
        for start in (np.flatnonzero(is_free) * self.window).tolist():
            yield self._grouped(cut(recording, start, self.window), recording, start)

    def _trials_of(self, recording: Recording, marks: Sequence[WholeMark]) -> Iterator[Trial]:
        spans = spans_in(recording, windows := sliding(recording, self.window))
        shares, homes, labels = np.zeros(len(spans)), spans.sum(1) // 2, np.full(len(spans), "", object)
        for start, end, label in (mark for mark in marks if mark[2] != self._config.background):
            # A point stands for the window about it.
            low, high = (start, end) if end > start else (start - self.window / 2, end + self.window / 2)
            rows = np.arange(spans[:, 1].searchsorted(low, "right"), spans[:, 0].searchsorted(high))
            shared = np.minimum(spans[rows, 1], high) - np.maximum(spans[rows, 0], low)
            own = shared / min(self.window, high - low)
            rows, own = rows[own > shares[rows]], own[own > shares[rows]]
            shares[rows], homes[rows], labels[rows] = own, self._home(start, homes[rows]), label
        labels[shares < LEAST_SHARE_OF_MARK] = ""
        labels[shares <= MOST_SHARE_OF_BACKGROUND] = self._config.background or ""
        windows = [
            self._grouped(each, recording, at) for each, at in zip(windows, homes.tolist(), strict=True)
        ]
        for rows in stretches(len(spans)):
            low, high = spans[rows[0], 0], spans[rows[-1], 1]
            within = [
                (max(start, low), min(end, high), label)
                for start, end, label in marks
                if 2 * (min(end, high) - max(start, low)) >= min(end - start, self.window)
            ]
            yield Trial([windows[row] for row in rows], spans[rows], labels[rows], shares[rows] > 0, within)
