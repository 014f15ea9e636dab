"""Apply a predictor to items, or to windows that slide along them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import nn

from cpc.adaptation.examples import cut, marks_of, window_of
from cpc.adaptation.method import USUAL_COVERAGE
from cpc.adaptation.predictor import Predictor
from cpc.adaptation.scores import average_precisions
from cpc.data.config import DataConfig
from cpc.data.hugging_face import with_paths
from cpc.data.recordings import Recording
from cpc.evaluation.featurisers import vectors
from cpc.evaluation.label_sets import LabelSets
from cpc.evaluation.labels import Labels
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import Source, open_source
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.networks.custom import BUILT_IN, CustomModules

STEPS_A_WINDOW, WINDOWS_AT_ONCE = 4, 4096


class Predictions(NamedTuple):
    """Holds a predictor's answers for every item or window."""

    predictor: Predictor
    source: Source
    window: int | None
    parts: list[Recording]
    owners: np.ndarray
    """For each part, the number of its recording."""
    answers: np.ndarray
    """The classes' probabilities, or the mean and the interval's ends."""

    @property
    def has_true_sets(self) -> bool:
        """Whether a predictor of several labels was given items that have its column."""
        column = self.predictor.label
        return self.predictor.separator is not None and any(
            part.item.columns.get(column) for part in self.parts
        )

    def table(self, threshold: float = 0.5) -> pd.DataFrame:
        """Make the table that `cpc predict` writes."""
        # As objects, because pandas' own text cannot hold a name that is not UTF-8.
        paths = pd.Series([part.item.name for part in self.parts], dtype=object)
        classes, columns = self.predictor.classes, dict[str, Any](path=paths)
        is_cut = self.window or any(
            part.item.start is not None or part.item.end is not None for part in self.parts
        )
        if is_cut and isinstance(self.source, SequenceSource):
            columns["start"], columns["end"] = np.round(
                [self.source.seconds(part) for part in self.parts], 6
            ).T
        if classes is None:
            return pd.DataFrame(
                columns | dict(zip(("prediction", "low", "high"), self.answers.T, strict=True))
            )
        names = np.array(classes, object)
        if (separator := self.predictor.separator) is None:
            columns |= {"prediction": names[self.answers.argmax(1)], "confidence": self.answers.max(1)}
        else:
            is_present = self.answers >= threshold
            columns["prediction"] = [(separator or ";").join(names[own]) for own in is_present]
            columns["confidence"] = np.where(is_present, self.answers, 1 - self.answers).min(1)
        return pd.DataFrame(
            columns | {f"p({name})": each for name, each in zip(classes, self.answers.T, strict=True)}
        )

    def average_precisions(self, segments: Path | None, label: str | None) -> dict[str, float]:
        """Measure each class's average precision over the windows of marked recordings, or over items.

        A window is of a class if half of it, or half of a mark, is shared.
        """
        source, classes = self.source, self.predictor.classes
        if segments and (classes is None or not source.has_time):
            raise InputError("--segments scores classes in time, which this predictor does not give.")
        if classes is None:
            return {}
        labels = Labels(source, label or (None if segments else self.predictor.label), segments)
        if not labels.in_time:
            cells = np.array([labels.of_item(part) for part in self.parts], object)
            is_of = LabelSets(classes, self.predictor.separator or "").of(cells[cells != ""])
            return average_precisions(self.answers[cells != ""], is_of, classes, self.predictor.background)
        is_of, is_scored = np.zeros(self.answers.shape, bool), np.zeros(len(self.parts), bool)
        numbers = {id(recording): number for number, recording in enumerate(source.recordings)}
        for recording, marks in marks_of(labels, source.recordings):
            is_scored[rows := np.flatnonzero(self.owners == numbers[id(recording)])] = True
            starts, size = (
                np.array([self.parts[row].start for row in rows]) - recording.start,
                self.parts[rows[0]].length,
            )
            for start, end, name in (mark for mark in marks if mark[2] in classes):
                shared = np.minimum(starts + size, end) - np.maximum(starts, start)
                is_of[rows, classes.index(name)] |= 2 * shared >= min(size, end - start)
        return average_precisions(
            self.answers[is_scored], is_of[is_scored], classes, self.predictor.background
        )


def predict(
    predictor: str | os.PathLike[str],
    *,
    seconds: float | None = None,
    coverage: float = USUAL_COVERAGE,
    device: str = "auto",
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Apply a predictor to `data`, and give the table that `cpc predict` writes, with a row for each item.

    The settings are named like that command's flags. `encoder` and `context` are as for `encoders.load`.

        table = cpc.predict("classifier", data="new-recordings")
        print(table[["path", "prediction", "confidence"]])
    """
    return apply(
        Path(predictor),
        override(DataConfig(), with_paths(settings)),
        seconds,
        coverage,
        device,
        CustomModules(encoder, context),
    ).table()


def apply(
    folder: Path,
    data: DataConfig,
    seconds: float | None,
    coverage: float,
    device_name: str,
    custom: CustomModules = BUILT_IN,
) -> Predictions:
    """Load a predictor, and answer for every item of the data, or for every window along it."""
    if not 0 < coverage < 1:
        raise InputError(f"--coverage must lie between 0 and 1, such as 0.9; not {coverage:g}.")
    device, predictor = choose_device(device_name), Predictor.load(folder.expanduser(), custom)
    backbone, fitted, window = predictor.backbone, predictor.fitted, predictor.window
    source = open_source(backbone.model, data, completes_splits=False)
    window = window if seconds is None else window_of(source, seconds)
    found = [
        (number, part)
        for number, recording in enumerate(source.recordings)
        for part in _parts(recording, window)
    ]
    featurisers, kept, answers = predictor.featurisers(source), [], []
    with memory_advice("Give --device cpu."):
        for first in range(0, len(found), WINDOWS_AT_ONCE):
            parts = [part for _, part in found[first : first + WINDOWS_AT_ONCE]]
            blocks = [vectors(each, parts, device) for each in featurisers]
            if own := sorted(set.intersection(*map(set, blocks))):
                x = np.stack([np.concatenate([block[index] for block in blocks]) for index in own])
                answers.append(
                    fitted.estimates(x, coverage)
                    if predictor.classes is None
                    else np.exp(fitted.log_probabilities(x))
                )
                kept += [found[first + index] for index in own]
    if not kept:
        raise InputError("No item of --data can be read. Mend them.")
    owners = np.array([number for number, _ in kept])
    return Predictions(predictor, source, window, [part for _, part in kept], owners, np.vstack(answers))


def _parts(recording: Recording, window: int | None) -> Iterator[Recording]:
    if window is None:
        yield recording
        return
    step = max(1, window // STEPS_A_WINDOW)
    yield from (
        cut(recording, start, window) for start in range(0, max(0, recording.length - window) + step, step)
    )
