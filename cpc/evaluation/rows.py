"""The labelled rows that a model's features are scored on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.labels import Labelled, Labels, count_unlabelled, labels_change
from cpc.evaluation.sampling import Budget, thin
from cpc.evaluation.task import ProbeTask, by_split
from cpc.features.extraction import extract
from cpc.features.store import FeatureStore, require_room
from cpc.modalities.source import Extractor, Source, open_source
from cpc.runtime.world import ALONE, World
from encoders.errors import InputError
from encoders.models.base import Model
from encoders.models.pooling import pool_segments

SCORED = ("model", "untrained", "input")


class ProbeRows:
    """Finds the rows of a probe and their features. With a `budget`, it samples a large set."""

    def __init__(
        self, model: Model, config: ProbeConfig, world: World = ALONE, budget: Budget | None = None
    ) -> None:
        self.source, self._world = open_source(model, config.source), world
        self.layer, self.pool = config.layer or model.default_layer, choose_pool(self.source, config)
        self.dim = self._width(self.extractor("model", next(model.parameters()).device))
        if config.max_frames and (self.pool != "none" or not self.source.has_time):
            raise InputError(
                "--max-frames samples single frames: it is for sequences, and needs --pool none. "
                "To probe fewer items, list them in a manifest."
            )
        labels = Labels(self.source, config.label, config.segments)
        self.label, labelled = labels.name, labels.rows(self.pool)
        self.unlabelled = count_unlabelled(self.source.recordings, labelled, self.source.unit)
        parts, max_frames = by_split(labelled), config.max_frames
        if budget is not None:
            parts = [thin(self.source, part, budget) for part in parts]
            max_frames = max_frames or budget.rows
        self.task = ProbeTask.of([each for part in parts for each in part], max_frames)
        self.is_sample = len(self.task.labels) != sum(len(each.labels) for each in labelled)

    def extractor(self, name: str, device: torch.device) -> Extractor:
        """Make the extractor of the model or of a control."""
        return self.source.extractor(name, self.layer, self.pool, device)

    def _width(self, extractor: Extractor) -> int:
        return extractor.dim * (1 + (self.pool == "mean-std"))

    def stores(
        self, device: torch.device, folder: Path | None, names: Sequence[str] = SCORED
    ) -> Iterator[tuple[str, FeatureStore]]:
        """Yield each named kind of features.

        Only the main rank's are filled. Images that turn out to be bad are dropped from `task`.
        """
        # Frames take much room and little decoding. For images it is the other way round.
        for together in [[name] for name in names] if self.source.has_time else [names]:
            stores = self._fill({name: self.extractor(name, device) for name in together}, device, folder)
            for name in together:
                yield name, stores.pop(name)

    def _fill(
        self, extractors: dict[str, Extractor], device: torch.device, folder: Path | None
    ) -> dict[str, FeatureStore]:
        labelled, count = self.task.labelled, len(self.task.labels) * self._world.is_main
        if folder is not None:
            require_room(folder, count, sum(map(self._width, extractors.values())))
        stores = {name: FeatureStore(count, self._width(each), folder) for name, each in extractors.items()}
        edges = np.cumsum([0, *(len(each.labels) for each in labelled)])
        in_order, kept, written = not self.source.has_time, [], 0
        for index, features in labelled_features(
            self.source, labelled, extractors, device, self._world, self.pool
        ):
            for name, rows in features.items():
                stores[name].write(written if in_order else edges[index], torch.from_numpy(rows))
            kept.append(labelled[index])
            written += len(labelled[index].labels)
        if self._world.is_main and len(kept) < len(labelled):
            self.task = ProbeTask.of(kept)
        return stores


def labelled_features(
    source: Source,
    labelled: Sequence[Labelled],
    extractors: dict[str, Extractor],
    device: torch.device,
    world: World = ALONE,
    pool: str = "mean",
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Yield the rows of each item: the means of their frames, and for `mean-std` the deviations."""

    def average(index: int, frames: Tensor) -> np.ndarray:
        rows, count = labelled[index].rows, len(labelled[index].labels)
        if pool != "mean-std" and np.array_equal(rows, np.arange(len(rows))):
            return frames.numpy()
        return pool_segments(frames, torch.from_numpy(rows), count, pool).numpy()

    return extract(source, [each.recording for each in labelled], extractors, average, device, world)


def choose_pool(source: Source, config: ProbeConfig) -> str:
    """Choose the pooling.

    Labels that change in time are probed frame by frame, unless --pool says otherwise.
    """
    if config.pool is None and labels_change(source, config.label, config.segments):
        return "none"
    return config.pool or source.model.default_pool(config.layer or source.model.default_layer)
