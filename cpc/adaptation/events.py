"""From the answers for sliding windows to events, or to the segments of a label that is always there.

The labels of a recording's windows are the path that has the highest sum of log probabilities, less a penalty
for each change (Viterbi 1967). Beside the classes, a path may say nothing, which scores as the threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# No window counts more against a class than this probability does, so one cannot break a long event.
LEAST_PROBABILITY = 1e-4
# Nothing must score above that floor, or a stretch of unknown input would keep the class before it.
LEAST_THRESHOLD = 1e-3
# Brief events of two classes are one occurrence if they would share more than this much of a window.
MOST_OVERLAP = 0.25


@dataclass(frozen=True)
class EventRule:
    """Says how windows become events."""

    threshold: float = 0.5
    """A class needs this probability to beat saying nothing."""
    penalty: float = 0.5
    """Each change of label costs so many nats."""
    are_brief: bool = True
    """Events are about a window long, so none is shorter, and the weaker of two that overlap is dropped."""


class Found(NamedTuple):
    """This is an event, in samples of its recording."""

    start: float
    end: float
    number: int
    """It is the column of its class."""
    confidence: float


class Paths:
    """Keeps the best path that ends in each state, for several rules at once. The last state is nothing."""

    def __init__(self, rules: Sequence[EventRule], classes: int) -> None:
        self._nothing = np.log([max(rule.threshold, LEAST_THRESHOLD) for rule in rules])
        self._penalties = np.array([[rule.penalty] for rule in rules])
        self.scores = np.zeros((len(rules), classes + 1))
        self.steps: list[tuple[np.ndarray, np.ndarray]] = []
        """For each window, whether each path stayed in its state, and the state that the others left."""

    def extend(self, probabilities: np.ndarray) -> None:
        """Add windows (windows, classes)."""
        for logs in np.log(probabilities.clip(LEAST_PROBABILITY)):
            behind = self.scores - self.scores.max(1, keepdims=True)
            self.steps.append((behind >= -self._penalties, behind.argmax(1)))
            self.scores = np.maximum(behind, -self._penalties)
            self.scores[:, :-1] += logs
            self.scores[:, -1] += self._nothing

    def traced(self, states: np.ndarray) -> np.ndarray:
        """Follow paths back from their last states (rules, paths), and give (windows, rules, paths)."""
        found, rules = np.empty((len(self.steps), *states.shape), int), np.arange(len(states))[:, None]
        for window in reversed(range(len(self.steps))):
            found[window], (stayed, left) = states, self.steps[window]
            states = np.where(stayed[rules, states], states, left[:, None])
        return found

    def best(self) -> np.ndarray:
        """Give each rule's best path, as (windows, rules)."""
        return self.traced(self.scores.argmax(1)[:, None])[..., 0]


class Detector:
    """Finds the events of one recording as its windows arrive. How they are divided changes nothing."""

    def __init__(self, rule: EventRule, classes: int) -> None:
        self._paths, self._joiner, self._classes = Paths([rule], classes), Joiner(rule, classes), classes
        self._spans, self._probabilities = np.zeros((0, 2)), np.zeros((0, classes))

    def push(self, spans: np.ndarray, probabilities: np.ndarray) -> list[Found]:
        """Take the starts and ends (windows, 2) with their probabilities, and give the events now certain."""
        self._paths.extend(probabilities)
        self._spans = np.vstack([self._spans, spans])
        self._probabilities = np.vstack([self._probabilities, probabilities])
        # Whatever follows, the best path will go on from one of these. Where all agree, it is known.
        paths = self._paths.traced(np.arange(self._classes + 1)[None])[:, 0]
        return self._settle(paths[: int((paths == paths[:, :1]).all(1).sum()), 0])

    def flush(self) -> list[Found]:
        """End the recording, and give its last events."""
        return self._settle(self._paths.best()[:, 0]) + self._joiner.flush()

    def _settle(self, states: np.ndarray) -> list[Found]:
        count = len(states)
        found = self._joiner.push(self._spans[:count], self._probabilities[:count], states)
        self._spans, self._probabilities = self._spans[count:], self._probabilities[count:]
        del self._paths.steps[:count]
        return found


class Joiner:
    """Joins windows whose states are known into events that do not overlap."""

    def __init__(self, rule: EventRule, classes: int) -> None:
        self._are_brief, self._nothing = rule.are_brief, classes
        self._run: Found | None = None
        self._waiting: Found | None = None
        """It has ended, but a stronger one may yet overlap it."""
        self._first = self._last = self._window = self._given_until = 0.0

    def push(self, spans: np.ndarray, probabilities: np.ndarray, states: np.ndarray) -> list[Found]:
        """Take the next windows, and give the events that have ended."""
        if not len(states):
            return []
        if self._run is None:
            self._first, self._window = spans[0, 0], spans[0, 1] - spans[0, 0]
        # A window stands for the time up to halfway to its neighbours' centres.
        centres = np.concatenate([[self._last - self._window / 2], spans.mean(1)])
        own = np.column_stack([probabilities, np.zeros(len(states))])[np.arange(len(states)), states]
        firsts, found = np.flatnonzero(np.diff(states, prepend=-1)), list[Found]()
        for first, peak in zip(firsts.tolist(), np.maximum.reduceat(own, firsts).tolist(), strict=True):
            run, state, edge = self._run, int(states[first]), (centres[first] + centres[first + 1]) / 2
            if run is not None and run.number == state:
                self._run = run._replace(confidence=max(run.confidence, peak))
                continue
            found += [] if run is None else self._ended(run._replace(end=edge))
            self._run = Found(self._first if run is None else edge, 0, state, peak)
        self._last = spans[-1, 1]
        assert self._run is not None
        following = centres[-1] if self._run.number == self._nothing else self._run.start
        if self._waiting and following - self._window / 2 >= self._waiting.end:
            found += self._released()
        return found

    def flush(self) -> list[Found]:
        """End the recording, and give its last events."""
        found = [] if self._run is None else self._ended(self._run._replace(end=self._last))
        return [each._replace(end=min(each.end, self._last)) for each in found + self._released()]

    def _ended(self, event: Found) -> list[Found]:
        if event.number == self._nothing:
            return []
        if not self._are_brief:
            return [event]
        lacking = max(0, self._window - (event.end - event.start)) / 2
        event = event._replace(start=event.start - lacking, end=event.end + lacking)
        if (before := self._waiting) and (overlap := before.end - event.start) > 0:
            stronger = max(before, event, key=lambda each: each.confidence)
            if before.number == event.number:
                self._waiting = stronger._replace(start=before.start, end=event.end)
                return []
            if overlap > MOST_OVERLAP * self._window:
                self._waiting = stronger
                return []
        found, self._waiting = self._released(), event
        return found

    def _released(self) -> list[Found]:
        if (event := self._waiting) is None:
            return []
        start, self._waiting = max(event.start, self._first, self._given_until), None
        self._given_until = event.end
        return [event._replace(start=start)]


def events_under_rules(
    rules: Sequence[EventRule], spans: np.ndarray, probabilities: np.ndarray
) -> list[list[Found]]:
    """Give the events that each rule finds in the same windows of one recording."""
    paths, found = Paths(rules, classes := probabilities.shape[1]), []
    paths.extend(probabilities)
    for rule, states in zip(rules, paths.best().T, strict=True):
        joiner = Joiner(rule, classes)
        found.append(joiner.push(spans, probabilities, states) + joiner.flush())
    return found
