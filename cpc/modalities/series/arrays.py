"""Series in .npy and .npz files, split at their gaps once into a file that is then mapped."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from cpc.data.array_sequences import Described, described_sequences
from cpc.data.arrays import Array
from cpc.data.cache import Made, Recipe, cached, kept_in
from cpc.data.cache_files import cache_name
from cpc.data.compact import spread
from cpc.data.config import DataConfig
from cpc.data.items import Item
from cpc.data.problems import warn_of_skipped
from cpc.modalities.series.cache import SURVEYED_RECORDINGS, usual_step
from cpc.modalities.series.stretches import Stretch, read_stretches, stored_stretches
from encoders.errors import InputError
from encoders.io.arrays import in_parts
from encoders.io.series import Signal, time_last_but_one
from encoders.io.tables.reading import Remembered
from encoders.io.tables.roles import Roles, is_time_name
from encoders.io.tables.sheet import as_sheet
from encoders.io.tables.times import read_times
from encoders.messages import counted

VERSION = 1


def read_arrays_of_series(
    files: Sequence[Item], config: DataConfig, reading: Remembered, channels: int | None, step: float | None
) -> tuple[list[tuple[Item, list[Stretch]]], float | None]:
    """Give each recording or window with its stretches, and their time step, which None leaves to them."""

    def shaped(array: Array, beside: list[Array]) -> np.ndarray:
        values, layout = array.values, reading.layout
        # With a label for each, short rows are samples, but long ones may be windows.
        has_labelled_rows = values.ndim == 2 and any(each.shape == values.shape[:1] for each in beside)
        if has_labelled_rows and len(values) < values.shape[1] and layout is None:
            layout = "windows"
        return time_last_but_one(values, layout, channels, f"{array.key} in {array.file.path}")

    def signals(described: Described) -> Iterator[tuple[Item, Signal]]:
        for item, values, columns, stamps in described.rows(shaped):
            origin, times = 0.0, None
            if stamps is not None and reading.time != "none":
                roles = Roles(as_sheet(pd.DataFrame({"time": stamps}), item.name), reading)
                origin, times = read_times(roles.sheet, roles.numbers, ("time",), reading)[:2]
            yield item, Signal(values, times, origin, str(item.row), columns)

    arrays = described_sequences(files)
    timed = spread(
        [each for each in arrays if any(is_time_name(a.name) for a in each.beside)], SURVEYED_RECORDINGS
    )
    some = (islice(signals(each), SURVEYED_RECORDINGS // len(timed)) for each in timed)
    step = step or usual_step([signal for own in some for _, signal in own])

    def make(number: int) -> Made:
        facts = dict[str, object]()

        def parts() -> Iterator[list[Signal]]:
            for item, signal in signals(arrays[number]):
                facts.update(array=item.array, channels=signal.values.shape[1])
                yield from _parts(signal)

        facts["stretches"], content, _ = stored_stretches(parts(), step, reading.gap, folder)
        return facts, content

    with kept_in(config) as folder:
        settings: list[object] = [VERSION, channels, step, reading.given()]
        recipe = Recipe("arrays", "arrays of series", settings, object, make, per_thread=0)
        cache = cached(recipe, [each.content.file.file for each in arrays], folder, list(map(_part, arrays)))
    warn_of_skipped(list(cache.problems.values()), len(arrays))
    found, expected = [], channels
    for number, (content, *_) in ((n, each) for n, each in enumerate(arrays) if n not in cache.problems):
        facts = cache.facts[number]
        if facts["channels"] != (expected := expected or facts["channels"]):
            raise InputError(
                f"{content.file.path} has the shape {content.shape}, but the others have "
                f"{counted(expected, 'channel')}."
            )
        for row, own in read_stretches(cache.bytes_of(number), facts["stretches"], expected).items():
            found.append(
                (replace(content.file, split=content.split, array=facts["array"], row=int(row)), own)
            )
    return found, step


def _part(described: Described) -> str:
    """Names an array within its file, with all else that its reading depends on."""
    content, beside, has_siblings = described
    facts: list[object] = [has_siblings, content.file.split, [(each.key, each.name) for each in beside]]
    return f":{content.key}:{cache_name(facts, (each.file.file for each in beside))}"


def _parts(signal: Signal) -> Iterator[list[Signal]]:
    """Rows that have times may have to be sorted, so they stay whole."""
    if signal.times is not None:
        yield [signal]
        return
    done = 0
    for values in in_parts(signal.values):
        rows, done = slice(done, done + len(values)), done + len(values)
        columns = {
            name: np.broadcast_to(cells, len(signal.values))[rows] for name, cells in signal.columns.items()
        }
        yield [replace(signal, values=values, columns=columns)]
