"""Open data for a model, and run extractors over it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from cpc.data.config import DataConfig
from cpc.data.corpus import Recording
from cpc.data.windows import prefetch
from cpc.modalities.audio.source import AudioSource
from cpc.modalities.image.source import ImageSource
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.series.source import SeriesSource
from cpc.modalities.source import Extractor
from cpc.modalities.tokens.source import TokenSource
from cpc.runtime.console import track
from cpc.runtime.world import ALONE, World
from encoders.models.audio import AudioModel
from encoders.models.build import Model
from encoders.models.image import ImageModel
from encoders.models.series import SeriesModel
from encoders.models.tokens import TokenModel

T = TypeVar("T")
Source = SequenceSource | ImageSource


def open_source(model: Model, config: DataConfig, completes_splits: bool = True) -> Source:
    if isinstance(model, ImageModel):
        return ImageSource(model, config, completes_splits)
    if isinstance(model, SeriesModel):
        return SeriesSource(model, config, completes_splits)
    if isinstance(model, TokenModel):
        return TokenSource(model, config, completes_splits)
    assert isinstance(model, AudioModel)
    return AudioSource(model, config, completes_splits)


def extract(
    source: Source,
    recordings: Sequence[Recording],
    extractors: Mapping[str, Extractor],
    reduce: Callable[[int, Tensor], T],
    device: torch.device,
    world: World = ALONE,
) -> Iterator[tuple[int, dict[str, T]]]:
    """The number of each readable recording, with `reduce(number, frames)` for each extractor.

    Every rank computes a share of the batches, and the leader alone yields them all.
    """
    batches = list(source.batches(recordings, device))

    def load(number: int) -> dict[int, np.ndarray]:
        signals = source.read([recordings[index] for index in batches[number]])
        return {index: x for index, x in zip(batches[number], signals, strict=True) if x is not None}

    def compute(signals: dict[int, np.ndarray]) -> list[tuple[int, dict[str, T]]]:
        if not signals:
            return []
        batch = source.collate(list(signals.values()))
        features = {name: extractor.compute(*batch) for name, extractor in extractors.items()}
        return [
            (
                index,
                {
                    name: reduce(index, each[row, : source.frames(recordings[index])])
                    for name, each in features.items()
                },
            )
            for row, index in enumerate(signals)
        ]

    results = world.collect(map(compute, prefetch(load, world.own(len(batches)))), len(batches))
    for result in track(results, "Computing features", len(batches)):
        yield from result
