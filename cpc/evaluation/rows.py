"""The labelled rows that a model's features are scored on."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cpc.data.alignments import Alignment, read_alignments
from cpc.data.corpus import AudioFiles
from cpc.data.held import HeldSamples
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.labels import (
    Labelled,
    count_unlabelled,
    label_by_column,
    label_by_time,
    label_column,
    time_tolerance,
)
from cpc.evaluation.sampling import Budget, thin
from cpc.evaluation.task import ProbeTask, by_split
from cpc.features.defaults import default_layer, default_pool
from cpc.features.source import Source, extract, open_source
from cpc.features.store import FeatureStore, require_room
from cpc.modalities.image.source import ImageSource
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import Extractor
from cpc.runtime.world import ALONE, World
from encoders.errors import InputError
from encoders.io.text import column_name
from encoders.models.build import Model
from encoders.models.output import from_moments, with_squares

SCORED = ("model", "untrained", "input")


class ProbeRows:
    """With a `budget`, only a sample of a large set."""

    def __init__(
        self, model: Model, config: ProbeConfig, world: World = ALONE, budget: Budget | None = None
    ) -> None:
        self.source, self._world = open_source(model, config.source), world
        self.layer, self.pool = config.layer or default_layer(model), choose_pool(self.source, config)
        self.dim = self._width(self.extractor("model", next(model.parameters()).device))
        if config.max_frames and (self.pool != "none" or isinstance(self.source, ImageSource)):
            raise InputError(
                "--max-frames samples single frames: it is for sequences, and needs --pool none. "
                "To probe fewer items, list them in a manifest."
            )
        self.label, labelled = find_labels(self.source, config, self.pool)
        self.unlabelled = count_unlabelled(self.source.recordings, labelled, self.source.unit)
        parts, max_frames = by_split(labelled), config.max_frames
        if budget is not None:
            parts = [thin(self.source, part, budget) for part in parts]
            max_frames = max_frames or budget.rows
        self.task = ProbeTask.of([each for part in parts for each in part], max_frames)
        self.is_sample = len(self.task.labels) != sum(len(each.labels) for each in labelled)

    def extractor(self, name: str, device: torch.device) -> Extractor:
        return self.source.extractor(name, self.layer, self.pool, device)

    def _width(self, extractor: Extractor) -> int:
        return extractor.dim * (1 + (self.pool == "mean-std"))

    def stores(
        self, device: torch.device, folder: Path | None, names: Sequence[str] = SCORED
    ) -> Iterator[tuple[str, FeatureStore]]:
        """Only the leader's are filled. Images that turn out to be bad are dropped from `task`."""
        # Frames take much room and little decoding. For images it is the other way round.
        for together in [names] if isinstance(self.source, ImageSource) else [[name] for name in names]:
            stores = self._fill({name: self.extractor(name, device) for name in together}, device, folder)
            for name in together:
                yield name, stores.pop(name)

    def _fill(
        self, extractors: dict[str, Extractor], device: torch.device, folder: Path | None
    ) -> dict[str, FeatureStore]:
        labelled, count = self.task.labelled, len(self.task.labels) * self._world.leads
        if folder is not None:
            require_room(folder, count, sum(map(self._width, extractors.values())))
        stores = {name: FeatureStore(count, self._width(each), folder) for name, each in extractors.items()}
        edges = np.cumsum([0, *(len(each.labels) for each in labelled)])
        in_order, kept, written = isinstance(self.source, ImageSource), [], 0
        for index, features in labelled_features(
            self.source, labelled, extractors, device, self._world, self.pool
        ):
            for name, rows in features.items():
                stores[name].write(written if in_order else edges[index], torch.from_numpy(rows))
            kept.append(labelled[index])
            written += len(labelled[index].labels)
        if self._world.leads and len(kept) < len(labelled):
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
    """The rows of each item: the means of their frames, and for `mean-std` the deviations."""

    def average(index: int, frames: Tensor) -> np.ndarray:
        rows, count = torch.from_numpy(labelled[index].rows).long(), len(labelled[index].labels)
        if pool == "mean-std":
            frames = with_squares(frames)
        elif count == len(rows):
            return frames.numpy()
        kept, sums = rows[rows >= 0], frames.new_zeros(count, frames.shape[1])
        means = sums.index_add_(0, kept, frames[rows >= 0]) / kept.bincount()[:, None]
        return (from_moments(means).float() if pool == "mean-std" else means).numpy()

    return extract(source, [each.recording for each in labelled], extractors, average, device, world)


def labels_change(source: Source, config: ProbeConfig) -> bool:
    """Whether labels belong to moments, and not to whole recordings."""
    if config.segments is not None or source.model.spec.kind in ("audio", "image"):
        return config.segments is not None
    assert isinstance(source, SequenceSource) and isinstance(source.corpus.samples, HeldSamples)
    return any(column_name(config.label or "label") in each.tracks for each in source.corpus.samples.held)


def choose_pool(source: Source, config: ProbeConfig) -> str:
    if config.pool is None and isinstance(source, SequenceSource) and labels_change(source, config):
        return "none"
    return config.pool or default_pool(source.model, config.layer or default_layer(source.model))


def alignments_of(source: SequenceSource, segments: Path, label: str | None) -> dict[Path, Alignment]:
    files = source.corpus.samples
    rates = {
        r.item.path: files.entries[r.source].source_rate if isinstance(files, AudioFiles) else 1
        for r in source.recordings
    }
    alignments, model = read_alignments(segments.expanduser(), rates, label), source.model
    for recording in source.recordings if model.spec.kind == "audio" else ():
        if alignment := alignments.get(recording.item.path):
            seconds = files.lengths[recording.source] / model.sample_rate
            alignment.require_fit(recording.item.path, seconds, time_tolerance(model))
    return alignments


def find_labels(source: Source, config: ProbeConfig, pool: str) -> tuple[str | None, list[Labelled]]:
    """The name of the label, and the items that have one."""
    if config.segments is not None:
        if not isinstance(source, SequenceSource):
            raise InputError("--segments gives labels in time, which images do not have. Use --label.")
        return config.label, label_by_time(
            source, alignments_of(source, config.segments, config.label), pool != "none"
        )
    column = label_column(source.items, config.label)
    if isinstance(source, SequenceSource):
        return column, label_by_column(source, column, pool != "none")
    rows = np.arange(source.side**2 if pool == "none" else 1)
    repeated = cache(lambda label: np.full(len(rows), label, object))
    labelled = [
        Labelled(recording, rows, repeated(label))
        for recording in source.recordings
        if (label := recording.item.columns.get(column))
    ]
    # SGD reads neighbouring rows together, and a data set is usually sorted by class.
    return column, [labelled[index] for index in np.random.default_rng(0).permutation(len(labelled))]
