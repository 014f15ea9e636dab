"""The predictor that users hold."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from cpc.adaptation.event_stream import EventStream
from cpc.adaptation.fitted import USUAL_COVERAGE
from cpc.adaptation.in_memory import on_disk
from cpc.adaptation.predicting import apply, require_coverage
from cpc.adaptation.predictor_folder import load_parts
from cpc.adaptation.predictor_parts import USUAL_THRESHOLD, Parts
from cpc.adaptation.windows import window_of
from cpc.data.config import DataConfig
from cpc.data.hugging_face import with_paths
from cpc.modalities.sequence_source import along_time
from cpc.modalities.source import open_source
from cpc.runtime.settings import override
from encoders.errors import InputError, InputWarning
from encoders.networks.custom import CustomModules


class Predictor:
    """Answers for one file, array or table at a time: anything that its model's `embed` takes.

    `cpc.load_predictor` returns one. `classes` lists its classes, and is None for regression.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts, self.classes = parts, parts.classes and list(parts.classes)
        self._source = open_source(parts.backbone.model, DataConfig())
        self._featurisers = parts.featurisers(self._source)

    def predict_proba(self, source: Any, sample_rate: float | None = None, **reading: Any) -> np.ndarray:
        """Give one probability for each of `classes`."""
        if self.classes is None:
            raise InputError("This predictor estimates a number. Call `predict` or `predict_interval`.")
        return self._answers(source, sample_rate, reading)[0][0]

    def predict(self, source: Any, sample_rate: float | None = None, **reading: Any) -> Any:
        """Give the class or "unknown", the list of classes where items have several, or a number."""
        answers, novelties = self._answers(source, sample_rate, reading)
        if self.classes is None:
            return float(answers[0, 0])
        if self._parts.separator is not None:
            return [
                name for name, own in zip(self.classes, answers[0], strict=True) if own >= USUAL_THRESHOLD
            ]
        return str(self._parts.names(answers, novelties)[0])

    def predict_interval(
        self,
        source: Any,
        sample_rate: float | None = None,
        *,
        coverage: float = USUAL_COVERAGE,
        **reading: Any,
    ) -> tuple[float, float]:
        """Give the ends of a regression's interval."""
        if self.classes is not None:
            raise InputError("This predictor gives classes. Call `predict` or `predict_proba`.")
        require_coverage(coverage)
        _, low, high = self._answers(source, sample_rate, reading, coverage)[0][0].tolist()
        return low, high

    def events(
        self,
        source: Any,
        sample_rate: float | None = None,
        *,
        threshold: float | None = None,
        seconds: float | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Find the events in one long recording, as a table of `start`, `end`, `label` and `confidence`."""
        seconds = self._window(seconds, threshold) / self._source.model.sample_rate
        settings = reading | {"data": [source], "sample_rate": sample_rate}
        with on_disk(settings, lambda: self._source.model) as (written, _):
            found = apply(self._parts, override(DataConfig(), written), seconds, USUAL_COVERAGE, "cpu")
            if (count := len({each.group for each in found.recordings})) > 1:
                raise InputError(f"This holds {count:,} recordings. Pass one at a time, or use cpc predict.")
            return found.event_table(found.events(threshold)).drop(columns="path")

    def stream(
        self,
        sample_rate: float | None = None,
        *,
        threshold: float | None = None,
        seconds: float | None = None,
    ) -> EventStream:
        """Start a stream, whose `push(chunk)` and `flush()` return the events that have ended.

        Together, they are those that `events` finds in the whole recording.

            stream = predictor.stream(sample_rate=48_000)
            for start, end, label, confidence in stream.push(buffer):
                print(f"{label} at {start:.1f} s")
        """
        self._parts.backbone.cpu()
        return EventStream(
            self._parts, self._featurisers, self._window(seconds, threshold), sample_rate, threshold
        )

    def _window(self, seconds: float | None, threshold: float | None) -> int:
        along_time(self._source, "Finding events")
        _require_threshold(threshold)
        return self._parts.usual_window() if seconds is None else window_of(self._source, seconds)

    def _answers(
        self, source: Any, rate: float | None, reading: dict[str, Any], coverage: float = USUAL_COVERAGE
    ) -> tuple[np.ndarray, np.ndarray]:
        content = self._source.take(source, rate, **reading)
        if excess := self._parts.too_long(len(content)):
            warnings.warn(f"This input {excess}. To find events along it, call `events`.", InputWarning, 3)
        vectors = [each.vector_of(content, source, rate, **reading) for each in self._featurisers]
        return self._parts.answers(np.concatenate(vectors)[None], coverage)


def load_predictor(
    folder: str | os.PathLike[str], *, encoder: nn.Module | None = None, context: nn.Module | None = None
) -> Predictor:
    """Load the folder that `cpc adapt` wrote. `encoder` and `context` are as for `encoders.load`.

    predictor = cpc.load_predictor("classifier")
    probabilities = predictor.predict_proba(samples, sample_rate=16_000)  # One for each of predictor.classes.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"Expected the folder of a predictor, not {type(folder).__name__}.")
    return Predictor(load_parts(Path(folder).expanduser(), CustomModules(encoder, context)))


def predict(
    predictor: Predictor | str | os.PathLike[str],
    *,
    seconds: float | None = None,
    threshold: float | None = None,
    coverage: float = USUAL_COVERAGE,
    device: str = "auto",
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Apply a predictor to `data`, and give the table that `cpc predict` writes, with a row for each item.

    The settings are named like that command's flags. `data` may also hold arrays or tables, with their
    `sample_rate`, and `path` is then their number. `encoder` and `context` are as for `encoders.load`.

        table = cpc.predict("classifier", data="new-recordings")
        print(table[["path", "prediction", "confidence"]])
    """
    _require_threshold(threshold)
    if not isinstance(predictor, Predictor):
        predictor = load_predictor(predictor, encoder=encoder, context=context)
    parts = predictor._parts
    with on_disk(with_paths(settings), lambda: parts.backbone.model) as (written, renamed):
        table = apply(parts, override(DataConfig(), written), seconds, coverage, device).table(threshold)
    return table.assign(path=pd.Series(list(map(renamed, table.path)), dtype=object))


def _require_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold must lie between 0 and 1, not {threshold:g}.")
