"""Read series from tables, arrays or a Dataset."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cpc.data.compact import spread
from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus, DatasetSamples, NeedsFullRead, dataset_corpus, dataset_items, held_corpus
from cpc.data.held import Held, labelled
from cpc.data.items import Item
from cpc.data.listing import FileTypes, list_items
from cpc.modalities.series.arrays import read_arrays_of_series
from cpc.modalities.series.cache import read_tables
from cpc.modalities.series.stretches import Stretch
from encoders.errors import InputError
from encoders.io.arrays import as_floats
from encoders.io.resampling import Resampler
from encoders.io.series import Signal, time_last_but_one
from encoders.io.tables.files import holds_arrays
from encoders.io.tables.roles import looks_like_classes
from encoders.io.tables.sheet import positional_names
from encoders.messages import counted, some
from encoders.spec import ModelSpec

log = logging.getLogger(__name__)
SERIES_FILES = FileTypes(
    "series",
    "series",
    "tables, arrays or records (CSV, TSV, Parquet, .npy, .npz, WFDB, EDF or .ts)",
    are_tables=True,
)


class Series(NamedTuple):
    """Holds a corpus, with the names and the time step of its signals."""

    corpus: Corpus
    signals: tuple[str, ...]
    time_step: float | None


def read_series(config: DataConfig, spec: ModelSpec, dataset: Any = None, surveyed: bool = False) -> Series:
    """Read the data. What `spec` leaves open, the signals and their time step, is decided here."""
    reading, signals, step = config.reading.over(spec.read_with), spec.series.signals, spec.series.time_step
    files = list_items(config, SERIES_FILES) if dataset is None else []
    found, arrays = list[tuple[Item, list[Stretch]]](), []
    is_array = {path: holds_arrays(path) for path in {file.path for file in files}}
    if tables := [file for file in files if not is_array[file.path]]:
        recordings, signals, step = read_tables(list(dict.fromkeys(f.path for f in tables)), config, spec)
        for file in tables:
            found += [
                (replace(file, array=key or None), own) for key, own in recordings.get(file.path, {}).items()
            ]
    channels = len(signals) or None
    if dataset is not None:
        layout = reading.layout or "time-first"
        for item, x in dataset_items(dataset, surveyed):
            arrays.append((item, Signal(time_last_but_one(np.asarray(x), layout, channels, item.name))))
    elif len(tables) < len(files):
        listed = [file for file in files if is_array[file.path]]
        cached, step = read_arrays_of_series(listed, config, reading, channels, step)
        found += cached
    if not signals:
        unnamed = [signal.values for _, signal in arrays] or [own[0].values for _, own in found]
        if not unnamed:
            raise InputError("Every value of the arrays is missing. Check how they were saved.")
        _warn_of_other_columns(spread(unnamed, 200))
        signals = positional_names(unnamed[0].shape[-1])
    if surveyed:
        if any(np.isnan(as_floats(signal.values)).all(-1).any() for _, signal in arrays):
            raise NeedsFullRead  # To split the items at their gaps.

        def convert(content: Any, name: str) -> np.ndarray:
            values = time_last_but_one(np.asarray(content), layout, channels, name)
            _require_channels(values, len(signals), name)
            return values

        samples = DatasetSamples(dataset, len(signals), convert, surveyed)
        return Series(dataset_corpus(samples, 1 / (step or 1)), signals, step)
    for item, signal in arrays:
        _require_channels(signal.values, len(signals), item.name)
        found.append((item, [Stretch(*piece[:3]) for piece in Resampler(step, reading.gap).push(signal)]))
    if not (held := [each for item, stretches in found for each in _held(item, stretches, step or 1)]):
        raise InputError(
            f"Every value of {some(signals)} is missing. Check --signals, and any start and end."
        )
    if gaps := sum(len(stretches[1:]) for _, stretches in found):
        log.info("Split the recordings at %s.", counted(gaps, "gap"))
    return Series(held_corpus(held, config, 1 / (step or 1)), signals, step)


def _require_channels(values: np.ndarray, count: int, name: str) -> None:
    if values.shape[1:] != (count,):
        raise InputError(
            f"{name} has the shape {values.shape}, but the others have {counted(count, 'channel')}."
        )


def _warn_of_other_columns(recordings: Sequence[np.ndarray]) -> None:
    """An array has no names that would tell them from signals."""
    odd = []
    for channel in range(min(each.shape[1] for each in recordings)):
        own = [np.asarray(each[:100_000, channel], float) for each in recordings]
        if all(len(each) > 20 and (np.diff(each) > 0).all() for each in own) or (
            looks_like_classes(own) and np.ptp(np.concatenate(own))
        ):
            odd.append(channel + 1)
    if odd:
        log.warning(
            "Every channel of an array is learned from, but number %s looks like a time or a label. If so, "
            "remove it, or save a table with named columns.",
            some(odd),
        )


def _held(item: Item, stretches: list[Stretch], step: float) -> Iterator[Held]:
    for number, (start, values, columns, tracks, digest) in enumerate(stretches):
        rows, own = slice(None), item
        if item.start is not None or item.end is not None:
            edges = (np.array([item.start or 0, item.end or np.inf]) - (start - stretches[0].start)) / step
            first, stop = np.ceil(edges - 1e-6).clip(0, len(values)).astype(int)
            rows, start, digest = slice(first, stop), start + first * step, None
            columns, tracks = {**columns, **tracks}, {}
        if len(stretches) > 1:
            own = replace(item, array=f"{item.array}-{item.row}-part" if item.array else "part", row=number)
        if len(values[rows]):
            own = replace(own, columns={**own.columns, **dict.fromkeys(tracks, "")})
            own, changing = labelled(own, columns, rows)
            yield Held(own, values[rows], item.own_group, tracks or changing, start, digest)
