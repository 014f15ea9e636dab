"""Series, as their model reads them."""

import copy

import numpy as np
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
from encoders.models.series import SeriesModel
from encoders.models.storage import fingerprint
from encoders.networks.series_encoder import level_and_shape

BATCH_FRAMES = 1 << 15
TUNING_AUGMENTATION = SeriesAugmentConfig(scale=0.1, signal_jitter=0.05, turn=15)


class SeriesSource(SequenceSource):
    """Tables and arrays of signals."""

    model: SeriesModel

    def __init__(self, model: SeriesModel, config: DataConfig, completes_splits: bool) -> None:
        super().__init__(model, config, completes_splits)
        self.batch_samples = BATCH_FRAMES * model.geometry.hop
        self.time_unit = "s" if model.spec.series.time_step else "rows"

    def open(self) -> Corpus:
        return read_series(self.config, self.model.spec).corpus

    def raw_input(self, pool: str) -> Extractor:
        """Extract each signal's mean and deviation within the frame.

        Plain samples would pool to their mean.
        """
        encoder, geometry = copy.deepcopy(self.model.encoder).cpu(), self.model.geometry

        def extract(x: Tensor, _: Tensor) -> Tensor:
            level, spread, _shape = level_and_shape(*encoder.frames(x))
            return torch.cat([level, spread], 2)[:, : geometry.frames(x.shape[1]), :, 0]

        return Extractor(extract, 2 * self.model.channels)

    def input_identity(self) -> list[object]:
        return [*super().input_identity(), fingerprint(self.model.encoder.scaler)]

    def augment(self, x: Tensor, lengths: Tensor, rng: np.random.Generator) -> Tensor:
        signals, scaler = self.model.signals, self.model.encoder.scaler
        mean, deviation = scaler.mean.cpu(), scaler.deviation.cpu()
        groups = axis_groups(signals, find_axes(signals, (), deviation.numpy()))
        return vary(x, mean, deviation, as_tensors(draw_variation(TUNING_AUGMENTATION, groups, x.shape, rng)))

    def place(self, sample: int) -> str:
        return super().place(sample) if self.model.spec.series.time_step else self.model.duration(sample)

    def exhibit(self, recording: Recording, frames: range) -> Trace:
        scaler = copy.deepcopy(self.model.encoder.scaler).cpu()
        values, known = scaler(torch.from_numpy(self.corpus.read(self.cut(recording, frames))))
        return Trace(values.where(known > 0, torch.nan).numpy())

    def input_strips(self, raw_input: np.ndarray) -> list[Strip]:
        return [Strip("Signals", raw_input[:, : self.model.channels])]
