"""A predictor's events in one recording, as its windows arrive."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from cpc.adaptation.events import Detector, Found
from cpc.adaptation.predictor_parts import Parts
from encoders.errors import InputError


def event_probabilities(
    probabilities: np.ndarray, novelties: np.ndarray, classes: Sequence[str], background: str | None
) -> np.ndarray:
    """Give the windows' (windows, classes) as a detector takes them. Background and unknown are nothing."""
    return probabilities * (novelties <= 1)[:, None] * [name != background for name in classes]


class EventFinder:
    """Where items have several labels, each class has events of its own, which may overlap the others'."""

    def __init__(self, parts: Parts, threshold: float | None) -> None:
        if parts.classes is None:
            raise InputError("This predictor estimates a number, so it has no events.")
        self._classes, self._background = parts.classes, parts.background
        rule, numbers = parts.rule, np.arange(len(parts.classes))
        rule = rule if threshold is None else replace(rule, threshold=threshold)
        tracks = [numbers] if parts.separator is None else numbers[:, None]
        self._detectors = [(columns, Detector(rule, len(columns))) for columns in tracks]

    def push(self, spans: np.ndarray, probabilities: np.ndarray, novelties: np.ndarray) -> list[Found]:
        """Take the next windows' answers, and give the events that are now certain."""
        own = event_probabilities(probabilities, novelties, self._classes, self._background)
        return self._together(detector.push(spans, own[:, columns]) for columns, detector in self._detectors)

    def flush(self) -> list[Found]:
        """End the recording, and give its last events."""
        return self._together(detector.flush() for _, detector in self._detectors)

    def _together(self, found: Iterable[list[Found]]) -> list[Found]:
        return sorted(
            event._replace(number=int(columns[event.number]))
            for (columns, _), events in zip(self._detectors, found, strict=True)
            for event in events
        )
