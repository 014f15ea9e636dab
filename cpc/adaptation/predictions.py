"""A predictor's answers for items, or for windows that slide along them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from cpc.adaptation.events import Found
from cpc.adaptation.finder import EventFinder
from cpc.adaptation.fitted import USUAL_COVERAGE
from cpc.adaptation.places import dates_of, located
from cpc.adaptation.predictor_parts import USUAL_THRESHOLD, Parts
from cpc.adaptation.windows import sliding, spans_in
from cpc.data.recordings import Recording
from cpc.evaluation.featurisers import vectors
from cpc.modalities.sequence_source import SequenceSource, along_time
from cpc.modalities.source import Event, Source
from cpc.runtime.device import memory_advice
from encoders.errors import InputError

WINDOWS_AT_ONCE = 4096


class Predictions(NamedTuple):
    """Holds a predictor's answers for every item or window."""

    parts: Parts
    source: Source
    window: int | None
    recordings: Sequence[Recording]
    rows: list[Recording]
    owners: np.ndarray
    """For each row, the number of its recording. They rise."""
    answers: np.ndarray
    """The classes' probabilities, or the mean and the interval's ends."""
    novelties: np.ndarray

    @property
    def has_events(self) -> bool:
        """This is true for classes of sliding windows."""
        return bool(self.window and self.parts.classes)

    def by_recording(self) -> Iterator[tuple[Recording, np.ndarray, np.ndarray]]:
        """Yield each recording that was read, with the numbers of its rows and their spans in samples."""
        for rows in np.split(np.arange(len(self.rows)), np.flatnonzero(np.diff(self.owners)) + 1):
            recording = self.recordings[self.owners[rows[0]]]
            yield recording, rows, spans_in(recording, [self.rows[row] for row in rows])

    def found(self, rows: np.ndarray, spans: np.ndarray, threshold: float | None) -> list[Found]:
        """Find the events in one recording's rows."""
        finder, events = EventFinder(self.parts, threshold), []
        for first in range(0, len(rows), WINDOWS_AT_ONCE):
            some = slice(first, first + WINDOWS_AT_ONCE)
            events += finder.push(spans[some], self.answers[rows[some]], self.novelties[rows[some]])
        return sorted(events + finder.flush())

    def events(self, threshold: float | None) -> list[tuple[Recording, list[Event]]]:
        """Give each recording with its events, in seconds of its file."""
        source, events = along_time(self.source, "Finding events"), []
        for recording, rows, spans in self.by_recording():
            origin, rate = source.seconds(recording)[0], source.model.sample_rate
            found = self.found(rows, spans, threshold)
            events.append((recording, [as_event(each, self.parts, rate, origin) for each in found]))
        return events

    def event_table(self, events: Sequence[tuple[Recording, list[Event]]]) -> pd.DataFrame:
        """Make the table of events that `cpc predict` writes."""
        found = [(recording, event) for recording, own in events for event in own]
        table = pd.DataFrame([event for _, event in found], columns=Event._fields)
        return located(table, along_time(self.source, "Finding events"), [each for each, _ in found])

    def table(self, threshold: float | None = None) -> pd.DataFrame:
        """Make the table of predictions that `cpc predict` writes."""
        # As objects, because pandas' own text cannot hold a name that is not UTF-8.
        columns = dict[str, Any](path=pd.Series([row.item.name for row in self.rows], dtype=object))
        is_cut = self.window or any(
            row.item.start is not None or row.item.end is not None for row in self.rows
        )
        later = dict[str, Any]()
        if is_cut and isinstance(self.source, SequenceSource):
            seconds = np.round([self.source.seconds(row) for row in self.rows], 6)
            columns["start"], columns["end"] = seconds.T
            if (dates := dates_of(self.source, self.rows, seconds)) is not None:
                later["start_date"], later["end_date"] = dates.T
        if self.parts.fitted.novelty is not None:
            later["novelty"] = self.novelties
        return pd.DataFrame(columns | self._answer_columns(threshold) | later)

    def _answer_columns(self, threshold: float | None) -> dict[str, Any]:
        if (classes := self.parts.classes) is None:
            return dict(zip(("prediction", "low", "high"), self.answers.T, strict=True))
        prediction: Any = self.parts.names(self.answers, self.novelties)
        confidence = self.answers.max(1)
        if (separator := self.parts.separator) is not None:
            is_present = self.answers >= (USUAL_THRESHOLD if threshold is None else threshold)
            prediction = [(separator or ";").join(np.array(classes, object)[own]) for own in is_present]
            confidence = np.where(is_present, self.answers, 1 - self.answers).min(1)
        probabilities = {f"p({name})": each for name, each in zip(classes, self.answers.T, strict=True)}
        return {"prediction": prediction, "confidence": confidence} | probabilities


def as_event(found: Found, parts: Parts, rate: float, origin: float = 0.0) -> Event:
    """Give an event its class's name, and its times in seconds."""
    start, end = (round(float(origin + samples / rate), 6) for samples in found[:2])
    return Event(start, end, (parts.classes or [])[found.number], found.confidence)


def vectors_in_parts(
    parts: Parts, source: Source, rows: Sequence[Recording], device: torch.device
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the numbers of some rows that can be read, with their (rows, dim). There must be one."""
    featurisers, has_any = parts.featurisers(source), False
    with memory_advice("Give --device cpu."):
        for first in range(0, len(rows), WINDOWS_AT_ONCE):
            blocks = [vectors(each, rows[first : first + WINDOWS_AT_ONCE], device) for each in featurisers]
            if own := sorted(set.intersection(*map(set, blocks))):
                has_any = True
                yield first + np.array(own), np.stack([np.concatenate([b[n] for b in blocks]) for n in own])
    if not has_any:
        raise InputError("No item of --data can be read. Mend them.")


def answer(
    parts: Parts,
    source: Source,
    recordings: Sequence[Recording],
    window: int | None,
    device: torch.device,
    coverage: float = USUAL_COVERAGE,
) -> Predictions:
    """Answer for each recording, or for every window along it."""
    windows = [sliding(recording, window) for recording in recordings]
    rows, owners = (
        [row for own in windows for row in own],
        np.arange(len(windows)).repeat(list(map(len, windows))),
    )
    found = [(own, *parts.answers(x, coverage)) for own, x in vectors_in_parts(parts, source, rows, device)]
    kept, answers, novelties = map(np.concatenate, zip(*found, strict=True))
    return Predictions(
        parts, source, window, recordings, [rows[n] for n in kept], owners[kept], answers, novelties
    )
