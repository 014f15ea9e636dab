"""Series, as their model reads them."""

import copy

import torch
from torch import Tensor

from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.series.corpus import read_series
from cpc.modalities.source import Extractor
from encoders.models.series import SeriesModel
from encoders.networks.series_encoder import level_and_shape

BATCH_FRAMES = 1 << 14


class SeriesSource(SequenceSource):
    model: SeriesModel

    def __init__(self, model: SeriesModel, config: DataConfig, completes_splits: bool) -> None:
        super().__init__(model, config, completes_splits)
        self.batch_samples = BATCH_FRAMES * model.geometry.hop

    def open(self) -> Corpus:
        return read_series(self.config, self.model.spec).corpus

    def raw_input(self) -> Extractor:
        """Each signal's mean and deviation within the frame. Plain samples would pool to their mean."""
        encoder, geometry = copy.deepcopy(self.model.encoder).cpu(), self.model.geometry

        def extract(x: Tensor, _: Tensor) -> Tensor:
            level, spread, _shape = level_and_shape(*encoder.frames(x))
            return torch.cat([level, spread], 2)[:, : geometry.frames(x.shape[1]), :, 0]

        return Extractor(extract, 2 * self.model.channels)
