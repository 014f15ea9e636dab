"""The events of a recording that arrives in chunks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cpc.adaptation.events import Found
from cpc.adaptation.finder import EventFinder
from cpc.adaptation.predictions import as_event
from cpc.adaptation.predictor_parts import Parts
from cpc.adaptation.windows import step_of
from cpc.evaluation.featurisers import Featuriser
from cpc.modalities.source import Event

SAMPLES_AT_ONCE = 1 << 20


class EventStream:
    """Holds one window of input. An event is returned once nothing that follows could change it."""

    def __init__(
        self,
        parts: Parts,
        featurisers: Sequence[Featuriser],
        window: int,
        sample_rate: float | None,
        threshold: float | None,
    ) -> None:
        self._parts, self._featurisers, self._window = parts, featurisers, window
        self._model: Any = parts.backbone.model
        self._rate, self._threshold = sample_rate, threshold
        self._restart()

    def push(self, chunk: Any) -> list[Event]:
        """Take (time,) or (time, channels) samples, and return the events that have ended."""
        return self._named(self._advance(self._intake.take(chunk)))

    def flush(self) -> list[Event]:
        """End the recording, and return its last events. The next chunk starts a new one."""
        rest = self._intake.rest()
        found, total = [] if rest is None else self._advance(rest), self._dropped + len(self._samples)
        # A last window ends with the recording, unless the one before did.
        answered = self._next - step_of(self._window) + self._window if self._next else 0
        if total > answered and total >= self._model.geometry.min_samples:
            found += self._answer(np.array([max(0, total - self._window)]), min(total, self._window))
        found += self._finder.flush()
        self._restart()
        return self._named(found)

    def _restart(self) -> None:
        self._intake, self._finder = self._model.intake(self._rate), EventFinder(self._parts, self._threshold)
        # Joined to floats or to whole numbers, this takes their type.
        self._samples, self._dropped, self._next = np.zeros((0, self._model.channels), np.int8), 0, 0

    def _advance(self, samples: np.ndarray) -> list[Found]:
        self._samples, window, found = np.concatenate([self._samples, samples]), self._window, list[Found]()
        total, most = self._dropped + len(self._samples), max(1, SAMPLES_AT_ONCE // window)
        starts = np.arange(self._next, total - window + 1, step_of(window))
        for first in range(0, len(starts), most):
            found += self._answer(starts[first : first + most], window)
        self._next += len(starts) * step_of(window)
        self._samples, self._dropped = self._samples[-window:].copy(), max(0, total - window)
        return found

    def _answer(self, starts: np.ndarray, length: int) -> list[Found]:
        windows = [self._samples[start : start + length] for start in starts - self._dropped]
        x = np.hstack([each.vectors_of(windows) for each in self._featurisers])
        return self._finder.push(np.column_stack([starts, starts + length]), *self._parts.answers(x))

    def _named(self, found: Sequence[Found]) -> list[Event]:
        return [as_event(each, self._parts, self._model.sample_rate) for each in found]
