"""Series, as their model reads them."""

import copy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpc.data.batch import as_tensors
from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus
from cpc.data.recordings import Recording
from cpc.modalities.exhibits import Strip, Trace
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.series.augment import axis_groups, draw_variation, find_axes, vary
from cpc.modalities.series.corpus import read_series
from cpc.modalities.series.settings import SeriesAugmentConfig
from cpc.modalities.source import Extractor
from encoders.io.tables.files import TableFile
from encoders.io.tables.roles import Roles
from encoders.io.tables.times import holds_dates
from encoders.io.tables.zones import has_zones
from encoders.kinds import ARRAY_SUFFIXES, RECORD_SUFFIXES
from encoders.models.description import training_settings
from encoders.models.series import SeriesModel
from encoders.models.storage import fingerprint
from encoders.networks.series_encoder import level_and_shape

BATCH_FRAMES = 1 << 15
# In deviations. A signal that varies less than this is as good as flat.
QUIETEST = 1e-4
TUNING_AUGMENTATION = SeriesAugmentConfig(scale=0.1, signal_jitter=0.05, turn=15)


class SeriesSource(SequenceSource):
    """Tables and arrays of signals."""

    model: SeriesModel
    portable_features = ("input", "classic")

    def __init__(self, model: SeriesModel, config: DataConfig, completes_splits: bool) -> None:
        super().__init__(model, config, completes_splits)
        self.batch_samples = BATCH_FRAMES * model.geometry.hop
        self.time_unit = "s" if model.spec.series.time_step else "rows"
        self._calendars = dict[Path, str | None]()

    def open(self) -> Corpus:
        return read_series(self.config, self.model.spec).corpus

    def write(self, given: Any, stem: Path, sample_rate: float | None = None) -> Path:
        table = pd.DataFrame(self.take(given, sample_rate), columns=self.model.signals)
        table.to_csv(path := stem.with_suffix(".csv"), index=False, na_rep="NaN")
        return path

    def dates(self, path: Path, seconds: np.ndarray) -> pd.DatetimeIndex | None:
        if path not in self._calendars:
            self._calendars[path] = self._calendar(path)
        if self._calendars[path] is None:
            return None
        # The model's rate is rounded, so over months a whole hour would end in 59.999999 seconds.
        decimals = int(np.clip(np.ceil(3 + np.log10(self.model.sample_rate)), 0, 6))
        moments = pd.to_datetime(np.rint(1e6 * seconds.round(decimals)).astype(np.int64), unit="us")
        return moments.tz_localize("UTC") if self._calendars[path] == "UTC" else moments

    def _calendar(self, path: Path) -> str | None:
        """Whether a file's dates are in UTC or local, or None if it has none."""
        if path.suffix.lower() in ARRAY_SUFFIXES | RECORD_SUFFIXES:
            return None
        reading = self.config.reading.over(self.model.spec.read_with)
        roles = Roles(TableFile(path, reading.encoding).survey, reading, self.model.signals)
        if not roles.time or not holds_dates(roles.sheet, roles.time[0]):
            return None
        return "UTC" if has_zones(roles.sheet.cells[roles.time[0]]) else "local"

    def portable_input(self, x: Tensor) -> Tensor:
        return _level_and_spread(*self.model.encoder.portable_frames(x))

    def raw_input(self, pool: str) -> Extractor:
        """Extract each signal's mean and deviation within the frame.

        Plain samples would pool to their mean.
        """
        encoder, geometry = copy.deepcopy(self.model.encoder).cpu(), self.model.geometry

        def extract(x: Tensor, _: Tensor) -> Tensor:
            return _level_and_spread(*encoder.frames(x))[:, : geometry.frames(x.shape[1])]

        return Extractor(extract, 2 * self.model.channels)

    def input_identity(self) -> list[object]:
        return [*super().input_identity(), fingerprint(self.model.encoder.scaler)]

    @cached_property
    def _axes(self) -> Sequence[str]:
        """Fine-tuning turns the signals that pretraining did."""
        return training_settings(self.model.origin).get("axes") or ()

    def augment(self, x: Tensor, lengths: Tensor, rng: np.random.Generator) -> Tensor:
        signals, scaler = self.model.signals, self.model.encoder.scaler
        mean, deviation = scaler.mean.cpu(), scaler.deviation.cpu()
        groups = axis_groups(signals, self._axes or find_axes(signals, (), deviation.numpy()))
        return vary(x, mean, deviation, as_tensors(draw_variation(TUNING_AUGMENTATION, groups, x.shape, rng)))

    def place(self, recording: Recording, sample: int) -> str:
        if self.model.spec.series.time_step:
            return super().place(recording, sample)
        return f"row {round(self.seconds(recording)[0]) + sample + 1:,}"

    def exhibit(self, recording: Recording, frames: range) -> Trace:
        scaler = copy.deepcopy(self.model.encoder.scaler).cpu()
        values, known = scaler(torch.from_numpy(self.corpus.read(self.cut(recording, frames))))
        return Trace(values.where(known > 0, torch.nan).numpy())

    @property
    def signal_names(self) -> Sequence[str]:
        return self.model.signals

    def signal_statistics(self, x: Tensor) -> Tensor:
        """Give each signal's level, spread and roughness, and the share that is missing."""
        values, known = (each.mT[:, None] for each in copy.deepcopy(self.model.encoder.scaler).cpu()(x))
        level, _, shape = level_and_shape(values, known)
        sizes = [
            each.square().mean(3, keepdim=True).sqrt() for each in (shape, shape.diff(prepend=shape[..., :1]))
        ]
        logs = [(each + QUIETEST).log() / 2 for each in sizes]
        return torch.cat([level, *logs, 1 - known.mean(3, keepdim=True)], 3)[:, 0]

    def input_strips(self, raw_input: np.ndarray) -> list[Strip]:
        return [Strip("Signals", raw_input[:, : self.model.channels])]


def _level_and_spread(values: Tensor, known: Tensor) -> Tensor:
    return torch.cat(level_and_shape(values, known)[:2], 2)[..., 0]
