"""Write predictions: a table of all, and for each long recording its events, for Audacity and Raven."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cpc.adaptation.predicting import STEPS_A_WINDOW, Predictions
from cpc.features.naming import distinct_names
from cpc.modalities.source import Event
from cpc.runtime.outputs import claim, write_csv
from encoders.errors import InputError
from encoders.io.files import write_atomically

TABLE_FILE = "predictions.csv"


def write_predictions(
    found: Predictions, out: Path, threshold: float, overwrite: bool, truth: Path | None
) -> None:
    """Write the table and the files of events. Nothing among the true marks is ever replaced."""
    texts, source, table = dict[str, str](), found.source, found.table(threshold)
    if found.window and found.predictor.classes:
        by_file = defaultdict[Path, list[Event]](list)
        for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(found.owners)) + 1):
            by_file[found.parts[rows[0]].item.path] += _events(
                found, table[["start", "end"]].to_numpy()[rows], rows, threshold
            )
        items = {part.item.path: part.item for part in found.parts}
        names = distinct_names([replace(items[path], start=None, end=None) for path in by_file])
        for name, path in zip(names, by_file, strict=True):
            texts |= {
                name + end: text for end, text in source.event_files(path, sorted(by_file[path])).items()
            }
    for path in (out / name for name in texts):
        if (
            truth is not None
            and path.exists()
            and path.resolve().is_relative_to(truth.expanduser().resolve())
        ):
            raise InputError(f"{path} holds marks of --segments, which would be lost. Choose another --out.")
    claim(out, [TABLE_FILE, *texts], overwrite)
    write_csv(out / TABLE_FILE, list(table.columns), table.itertuples(index=False))
    for name, text in texts.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out / name, text.encode(errors="replace"))


def _events(found: Predictions, times: np.ndarray, rows: np.ndarray, threshold: float) -> Iterator[Event]:
    """Each run of windows above the threshold, from its first centre to its last, but a window at least."""
    for name, scores in zip(found.predictor.classes or (), found.answers[rows].T, strict=True):
        edges = np.flatnonzero(np.diff(scores >= threshold, prepend=False, append=False))
        # Windows overlap, so a dip for less than half of one does not end an event.
        dips = np.flatnonzero(np.diff(edges)[1::2] <= STEPS_A_WINDOW // 2)
        edges = np.delete(edges, np.concatenate([2 * dips + 1, 2 * dips + 2]))
        for first, stop in () if name == found.predictor.background else edges.reshape(-1, 2):
            start, end, size = times[first, 0], times[stop - 1, 1], times[first, 1] - times[first, 0]
            spare = min(size, end - start - size) / 2
            yield (
                start + spare,
                end - spare,
                re.sub(r"[\t\r\n]", " ", name),
                scores[first:stop].max(),
            )
