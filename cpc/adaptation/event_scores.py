"""How well events agree with true marks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cpc.adaptation.events import Found

SECONDS_AN_HOUR = 3600


class Tally(NamedTuple):
    """Holds the counts of some recordings. Lengths are in samples."""

    hits: float = 0
    events: float = 0
    marks: float = 0
    agreeing: float = 0
    """It is the length of marks that lies in an event of their class."""
    marked: float = 0
    heard: float = 0
    """It is the length in which a false alarm would have counted."""

    @classmethod
    def total(cls, parts: Sequence["Tally"]) -> "Tally":
        """Add up the counts of several recordings."""
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def f1(self) -> float:
        """This is the harmonic mean of precision and recall."""
        return 2 * self.hits / (self.events + self.marks or 1)

    @property
    def frame_accuracy(self) -> float:
        """This is the share of the marked time that got its class."""
        return self.agreeing / (self.marked or 1)

    def scores(self, sample_rate: float) -> dict[str, Any]:
        """Give the scores, ready for JSON."""
        hours = self.heard / sample_rate / SECONDS_AN_HOUR
        return {
            "events": int(self.events),
            "marks": int(self.marks),
            "precision": self.hits / (self.events or 1),
            "recall": self.hits / (self.marks or 1),
            "f1": self.f1,
            "false_alarms_an_hour": (self.events - self.hits) / (hours or 1),
            "frame_accuracy": self.frame_accuracy if self.marked else None,
        }


def tally(events: Sequence[Found], marks: np.ndarray, length: float | None) -> Tally:
    """Compare one recording's events with its marks (marks, 3): the start, the end and the class's column.

    An event hits a mark of its class if they share half of the shorter. Each counts once, and the longest
    overlaps are paired first. Without the recording's `length`, the time outside the marks has no known
    label, so an event that lies wholly in it is not counted.
    """
    marked, found = float((marks[:, 1] - marks[:, 0]).sum()), np.array(events, float).reshape(-1, 4)
    marks = marks[np.argsort(marks[:, 0], kind="stable")]
    firsts = np.maximum.accumulate(marks[:, 1]).searchsorted(found[:, 0])
    counts = (marks[:, 0].searchsorted(found[:, 1], "right") - firsts).clip(0)
    # The pairs of an event and a mark that may touch.
    event = np.arange(len(found)).repeat(counts)
    mark = np.arange(counts.sum()) - (counts.cumsum() - counts - firsts).repeat(counts)
    first, second = found[event], marks[mark]
    shared = np.minimum(first[:, 1], second[:, 1]) - np.maximum(first[:, 0], second[:, 0])
    shorter = np.minimum(first[:, 1] - first[:, 0], second[:, 1] - second[:, 0])
    agrees, paired_events, paired_marks = first[:, 2] == second[:, 2], set[int](), set[int]()
    fitting = np.flatnonzero(agrees & (2 * shared >= shorter))
    for pair in fitting[np.argsort(-shared[fitting], kind="stable")].tolist():
        if event[pair] not in paired_events and mark[pair] not in paired_marks:
            paired_events.add(event[pair])
            paired_marks.add(mark[pair])
    counted = len(found) if length is not None else len({*event[shared > 0], *paired_events})
    agreeing = float(shared[agrees].clip(0).sum())
    return Tally(len(paired_events), counted, len(marks), agreeing, marked, length or marked)


def numbered(marks: Sequence[tuple[float, float, str]], classes: Sequence[str]) -> np.ndarray:
    """Give the marks of these classes as `tally` takes them."""
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([(a, b, numbers[name]) for a, b, name in marks if name in numbers], float).reshape(-1, 3)
