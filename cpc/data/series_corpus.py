"""Read series from tables, arrays or a Dataset."""

import logging
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cpc.data.array_sequences import array_sequences
from cpc.data.arrays import Array
from cpc.data.cache_files import spread
from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus, dataset_items, held_corpus
from cpc.data.held import Held, labelled, read_each
from cpc.data.items import Item
from cpc.data.manifest import list_items
from encoders.errors import InputError
from encoders.kinds import ARRAY_SUFFIXES
from encoders.messages import counted, some
from encoders.series import Signal, choose_signals, pieces, signal_columns, table_signals, time_last_but_one
from encoders.spec import ModelSpec
from encoders.tabular.reading import Remembered
from encoders.tabular.roles import Roles
from encoders.tabular.sheet import Sheet, as_sheet, positional_names, read_sheet
from encoders.tabular.times import read_times

log = logging.getLogger(__name__)

SURVEYED_TABLES = 20


class Series(NamedTuple):
    corpus: Corpus
    signals: tuple[str, ...]
    time_step: float | None


def read_series(config: DataConfig, spec: ModelSpec, dataset: Any = None) -> Series:
    """What `spec` leaves open, the signals and their time step, is decided here."""
    reading, signals = config.reading.over(spec.read_with), spec.series.signals
    if dataset is None:
        files = list_items(config, "series")
        tables = [file for file in files if file.path.suffix.lower() not in ARRAY_SUFFIXES]
        found, signals = _read_tables(tables, reading, signals, config.group) if tables else ([], signals)
        if arrays := [file for file in files if file.path.suffix.lower() in ARRAY_SUFFIXES]:
            found += _read_arrays(arrays, reading, len(signals) or None)
    else:
        found = [
            (
                item,
                Signal(
                    time_last_but_one(
                        np.asarray(x), reading.layout or "time-first", len(signals) or None, item.name
                    )
                ),
            )
            for item, x in dataset_items(dataset)
        ]
    signals = signals or positional_names(found[0][1].values.shape[-1])
    for item, signal in found:
        if signal.values.shape[1:] != (len(signals),):
            raise InputError(
                f"{item.name} has the shape {signal.values.shape}, but the others have "
                f"{counted(len(signals), 'channel')}."
            )
    steps = [step for _, signal in spread(found, 200) if (step := signal.step)]
    step = spec.series.time_step or (statistics.median_low(steps) if steps else None)
    held = [each for item, signal in found for each in _without_gaps(item, signal, step, reading.gap)]
    if not held:
        raise InputError(
            f"Every value of {some(signals)} is missing. Check --signals, and any start and end."
        )
    if (splits := len(held) - len({each.group for each in held})) and any(
        signal.times is not None for _, signal in found
    ):
        log.info("Split the recordings at %s.", counted(splits, "gap"))
    return Series(held_corpus(held, config, 1 / (step or 1)), signals, step)


def _read_tables(
    files: Sequence[Item], reading: Remembered, signals: tuple[str, ...], group: str | None
) -> tuple[list[tuple[Item, Signal]], tuple[str, ...]]:
    surveyed: dict[Path, Sheet] = {}
    for file in spread(files, SURVEYED_TABLES) if len(files) > 1 else ():
        with suppress(InputError):  # It is named below.
            surveyed[file.path] = read_sheet(file.path)
    if not surveyed:
        surveyed[files[0].path] = read_sheet(files[0].path)
    if not signals:
        signals = tuple(choose_signals([Roles(sheet, reading, group=group) for sheet in surveyed.values()]))
    said, latest = False, dict[Path, list[Signal]]()

    def read(file: Item) -> Iterator[tuple[Item, Signal]]:
        nonlocal said, latest
        if file.path not in latest:  # A manifest may list many stretches of one file.
            roles = Roles(
                surveyed.pop(file.path) if file.path in surveyed else read_sheet(file.path),
                reading,
                signals,
                group,
            )
            latest = {file.path: list(table_signals(roles))}
            if not said:
                said = True
                log.info("%s", _describe(roles))
        return ((replace(file, array=signal.key or None), signal) for signal in latest[file.path])

    return read_each(files, read), signals


def _describe(roles: Roles) -> str:
    signals = signal_columns(roles)
    used = (*roles.time, *roles.ids, *signals, *roles.indexes)
    parts = {
        "time (--time)": " and ".join(roles.time) or "none",
        "signals (--signals)": some(signals, 30),
        "ids (--id)": some(roles.ids),
        "labels (--labels)": some((name for name in roles.sheet.cells if name not in used), 20),
        "left out": some(name.replace(":_", " column ") for name in roles.indexes),
    }
    return "\n  ".join(
        [f"In {roles.sheet.name}:", *(f"{role}: {names}" for role, names in parts.items() if names)]
    )


def _read_arrays(
    files: Sequence[Item], reading: Remembered, channels: int | None
) -> list[tuple[Item, Signal]]:
    def shaped(array: Array, beside: list[Array]) -> np.ndarray:
        values, layout = array.values, reading.layout
        # With a label for each, short rows are samples, but long ones may be windows.
        has_labelled_rows = values.ndim == 2 and any(each.values.shape == values.shape[:1] for each in beside)
        if has_labelled_rows and len(values) < values.shape[1] and layout is None:
            layout = "windows"
        return time_last_but_one(values, layout, channels, f"{array.key} in {array.file.path}")

    found = []
    for item, values, columns, stamps in array_sequences(files, shaped):
        origin, times = 0.0, None
        if stamps is not None and reading.time != "none":
            roles = Roles(as_sheet(pd.DataFrame({"time": stamps}), item.name), reading)
            origin, times = read_times(roles.sheet, roles.numbers, ("time",), reading)
        found.append((item, Signal(values, times, origin, columns=columns)))
    return found


def _without_gaps(item: Item, signal: Signal, step: float | None, gap: float | None) -> Iterator[Held]:
    parts = list(pieces(signal, step, gap))
    for number, (start, values, rows) in enumerate(parts):
        if item.start is not None or item.end is not None:
            since = start - parts[0].start + np.arange(len(values)) * (step or 1) + 1e-9
            first, stop = np.searchsorted(since, [item.start or 0, item.end or np.inf])
            start, values, rows = start + first * (step or 1), values[first:stop], rows[first:stop]
        if len(values):
            own = (
                item
                if len(parts) == 1
                else replace(
                    item, array=f"{item.array}-{item.row}-part" if item.array else "part", row=number
                )
            )
            own, tracks = labelled(own, signal.columns, rows)
            yield Held(own, values, item.own_group, tracks, start)
