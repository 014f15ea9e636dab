"""The model of sensor series that users hold. It knows its signals by name, and their time step."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from encoders.errors import InputError, InputWarning
from encoders.io.arrays import as_floats, read_arrays
from encoders.io.records import Record, open_record
from encoders.io.resampling import HOUR, Resampler
from encoders.io.series import Signal, signal_columns, table_signals, time_last_but_one
from encoders.io.tables.files import holds_arrays, read_sheet
from encoders.io.tables.reading import Reading, Remembered
from encoders.io.tables.roles import Roles
from encoders.io.tables.sheet import as_sheet
from encoders.io.tables.times import read_times
from encoders.kinds import SERIES_SUFFIXES, Layer
from encoders.messages import counted, some
from encoders.models.sequence import SequenceModel
from encoders.models.stream import CHUNK_SAMPLES, Intake
from encoders.networks.base import Encoder
from encoders.networks.custom import CustomModules
from encoders.networks.series_encoder import CustomSeriesEncoder, SeriesEncoder
from encoders.spec import ModelSpec

# `embed` keeps one grid of times through a table's gaps, if they are at most this many samples.
MOST_SAMPLES_IN_GAPS = 1_000_000
MOST_DRIFT_ROWS, MOST_DRIFT_SHARE = 10, 0.02


class SeriesModel(SequenceModel):
    """This is a model of sensor series.

    It finds its `signals` in a table by name, and resamples them to its time step.
    """

    encoder: SeriesEncoder

    def __init__(self, spec: ModelSpec, custom: CustomModules) -> None:
        rate = float(f"{1 / (spec.series.time_step or 1):.12g}")
        super().__init__(spec, custom, rate, len(spec.series.signals))
        self.signals = spec.series.signals

    def _adapted(self, encoder: nn.Module) -> Encoder:
        return CustomSeriesEncoder(encoder, self.channels)

    def default_pool(self, layer: Layer) -> str:
        return "mean-std"  # How a series moves within a window is in its frames' deviation.

    def card(self, quote: Callable[[str], str]) -> dict[str, str]:
        step = "one row" if self.spec.series.time_step is None else f"{self.spec.series.time_step:g} s"
        return {
            "Input": f"The signals {quote(', '.join(self.signals))}, {step} apart",
            "Frames": f"Of {self.geometry.receptive_field} samples, {self.geometry.hop} apart",
        }

    def checked(self, x: Any) -> Tensor:
        if not isinstance(x, Tensor) or x.ndim != 3 or x.shape[2] != self.channels or x.is_complex():
            raise InputError(
                f"The model takes a tensor of shape (batch, time, {self.channels}), of the signals "
                f"{some(self.signals, 12)}; not {getattr(x, 'dtype', type(x))} "
                f"{tuple(getattr(x, 'shape', ()))}."
            )
        return x if x.is_floating_point() else x.float()

    def duration(self, samples: int) -> str:
        return counted(samples, "sample")

    def intake(self, sample_rate: float | None) -> Intake:
        if sample_rate is not None and not np.isclose(sample_rate, self.sample_rate):
            raise InputError(
                f"A stream of series is not resampled. Give it {self.sample_rate:g} rows a second."
            )
        return _RowIntake(self)

    def read(self, source: Any, sample_rate: float | None, **reading: Any) -> Iterator[np.ndarray]:
        remembered = Reading.of(reading).over(self.spec.read_with)
        name, signal = self._signal(source, remembered)
        if sample_rate is not None:
            if not 0 < sample_rate < np.inf or signal.times is not None or not self.spec.series.time_step:
                raise InputError("sample_rate is for evenly spaced rows, and a model that has a time step.")
            signal = replace(signal, times=np.arange(len(signal.values)) / sample_rate)
        samples = (
            as_floats(signal.values) if signal.times is None else self._on_one_grid(name, signal, remembered)
        )
        if len(samples) < self.geometry.min_samples:
            raise InputError(f"Cannot embed {name}: {self.too_short(len(samples))}.")
        return (samples[start : start + CHUNK_SAMPLES] for start in range(0, len(samples), CHUNK_SAMPLES))

    def _signal(self, source: Any, reading: Remembered) -> tuple[str, Signal]:
        if isinstance(source, str | os.PathLike):
            path, name = Path(source).expanduser(), os.fspath(source)
            if path.suffix.lower() not in SERIES_SUFFIXES or not path.is_file():
                cause = "this model takes tables and arrays of series" if path.is_file() else "no such file"
                raise InputError(f"Cannot embed {name}: {cause}.")
            arrays = list(read_arrays(path).values()) if holds_arrays(path) else None
            if arrays is not None and len(arrays) != 1:
                raise InputError(
                    f"{name} holds {counted(len(arrays), 'array')}. Pass one of them, or use cpc embed."
                )
            record = open_record(path, reading, self.signals) if arrays is None else None
            source = record or (read_sheet(path, reading.encoding) if arrays is None else arrays[0])
        elif isinstance(source, pd.DataFrame):
            source = as_sheet(source, name := "the table")
        else:
            source, name = _as_array(source), "the array"
        if isinstance(source, np.ndarray):
            values = time_last_but_one(source, reading.layout, self.channels, name)
            found = [Signal(each) for each in values] if values.ndim == 3 else [Signal(values)]
        elif isinstance(source, Record):
            found = _whole(list(source.parts(self.signals, self.spec.series.time_step)), name)
        else:
            found = next(table_signals(Roles(source, reading, self.signals)))
        if len(found) > 1:
            raise InputError(f"{name} holds {len(found):,} recordings. Pass one at a time, or use cpc embed.")
        return name, found[0]

    def _on_one_grid(self, name: str, signal: Signal, reading: Reading) -> np.ndarray:
        step = self.spec.series.time_step or signal.step or 1.0
        parts = sorted(Resampler(step, reading.gap).push(signal), key=lambda part: part.start)
        blocks, filled, shift = [np.zeros((0, self.channels), np.float32)], 0, 0.0
        allowed = MOST_SAMPLES_IN_GAPS + sum(len(part.values) for part in parts)
        for part in parts:
            place = round((part.start + shift - parts[0].start) / step)
            if place < filled and abs(place + HOUR / step - filled) <= 1:  # Summer time has ended.
                place, shift = filled, shift + HOUR
            if not filled <= place <= allowed - len(part.values):
                raise InputError(
                    f"The times of {name} start again, or have very long gaps. Use cpc embed, which splits "
                    "it there."
                )
            blocks += [np.full((place - filled, self.channels), np.nan, np.float32), part.values]
            filled = place + len(part.values)
        return np.concatenate(blocks)


def _whole(parts: list[list[Signal]], name: str) -> list[Signal]:
    """Only a file of one recording comes in several parts."""
    if not parts:
        raise InputError(f"{name} holds no signals.")
    if len(parts) == 1:
        return parts[0]
    times = [part[0].times for part in parts if part[0].times is not None]
    return [
        Signal(np.concatenate([part[0].values for part in parts]), np.concatenate(times) if times else None)
    ]


def _as_array(source: Any) -> np.ndarray:
    try:
        return source.float().numpy(force=True) if isinstance(source, torch.Tensor) else np.asarray(source)
    except ValueError:
        raise InputError("Expected numbers of shape (time, channels), got uneven rows.") from None


class _RowIntake(Intake):
    def __init__(self, model: SeriesModel) -> None:
        self._model = model
        self._first_time: float | None = None
        self._rows, self._has_warned = 0, False

    def take(self, chunk: Any) -> np.ndarray:
        channels = self._model.channels
        if isinstance(chunk, pd.Series) and all(isinstance(name, str) for name in chunk.index):
            chunk = chunk.to_frame().T.reset_index(drop=True).infer_objects()
        if isinstance(chunk, pd.DataFrame) and len(chunk):
            roles = Roles(
                as_sheet(chunk, "the chunk"), Reading().over(self._model.spec.read_with), self._model.signals
            )
            self._check_times(roles)
            chunk = np.column_stack([roles.numbers.of(name) for name in signal_columns(roles)])
        if not (rows := _as_array(chunk)).size:
            return np.zeros((0, channels), np.float32)
        rows = rows.reshape(-1, channels) if rows.ndim < 2 and channels in (1, rows.size) else rows
        if rows.shape[1:] != (channels,) or rows.dtype.kind not in "fiub":
            raise InputError(
                f"A chunk must be numbers of shape (time, {channels}), not {rows.dtype} {rows.shape}."
            )
        return as_floats(rows)

    def _check_times(self, roles: Roles) -> None:
        """A stream counts rows, so it says when a table's own times tell another story."""
        step, self._rows = self._model.spec.series.time_step, self._rows + len(roles.sheet.cells)
        with suppress(InputError):  # A few rows may not settle how their dates are read.
            if step and roles.time and not self._has_warned:
                origin, seconds, _ = read_times(roles.sheet, roles.numbers, roles.time, roles.reading)
                self._first_time = origin if self._first_time is None else self._first_time
                expected = (origin + np.nanmax(seconds) - self._first_time) / step + 1
                if abs(expected - self._rows) > MOST_DRIFT_ROWS + MOST_DRIFT_SHARE * self._rows:
                    self._has_warned = True
                    warnings.warn(
                        f"These rows have gaps, or are not {step:g} s apart, but a stream takes them to be. "
                        "Resample them, and call `flush` at a gap.",
                        InputWarning,
                        stacklevel=4,
                    )
