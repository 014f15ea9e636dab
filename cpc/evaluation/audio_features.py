"""What a probe reads from audio: the model's features, and those of its controls."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cpc.console import track
from cpc.data.alignments import read_alignments
from cpc.data.corpus import DatasetSamples, Recording, Span, audio_corpus
from cpc.data.manifest import list_items
from cpc.data.splits import complete_splits
from cpc.data.windows import prefetch
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.labels import count_unlabelled, label_by_column, label_by_time, label_column
from cpc.evaluation.store import FeatureStore
from cpc.evaluation.task import ProbeTask
from cpc.world import ALONE, World
from encoders.audio_model import CHUNK_SAMPLES, AudioModel
from encoders.errors import InputError
from encoders.latent import MelEncoder
from encoders.logmel import LogMel
from encoders.model import build_model

Extractor = Callable[[Tensor, Tensor], Tensor]
"""A padded batch (batch, time, channels) and its lengths -> (batch, frames, dim), on the CPU."""

# Samples in a batch, padding included. The waveform encoder holds 100 numbers for each.
MEL_BATCH_SAMPLES, WAVEFORM_BATCH_SAMPLES = 1 << 22, 1 << 20


class AudioFeatures:
    """image_features.py has the same members."""

    unit = "recording"

    def __init__(self, model: AudioModel, config: ProbeConfig, world: World = ALONE) -> None:
        if config.pool == "2x2":
            raise InputError("--pool 2x2 is for a grid of patches. For audio, choose none or mean.")
        self.model, self.world, self.layer = model, world, config.layer or "context"
        self.pool = config.pool or ("none" if config.segments else "mean")
        self.dim = model.latent_dim if self.layer == "latent" else model.context_dim

        items = list_items(config.source)
        self.label = config.label if config.segments else label_column(items, config.label)
        # Strictly, because silence in place of damage would be scored under the file's labels.
        self.corpus = audio_corpus(items, config.source, model.sample_rate, model.channels, strict=True)
        recordings = complete_splits(self.corpus.at_least(model.geometry.min_samples, "one frame").recordings)
        if config.segments is None:
            assert self.label is not None
            labelled = label_by_column(recordings, model, self.label, self.pool == "mean")
        else:
            cache = self.corpus.samples
            assert not isinstance(cache, DatasetSamples)
            rates = {r.item.path: cache.entries[r.source].source_rate for r in recordings}
            alignments = read_alignments(config.segments.expanduser(), rates, self.label)
            labelled = label_by_time(recordings, model, alignments, cache.lengths, self.pool == "mean")
        self.unlabelled = count_unlabelled(recordings, labelled, self.unit)
        if config.max_frames and self.pool != "none":
            raise InputError("--max-frames samples single frames, so it needs --pool none.")
        self.task = ProbeTask.of(labelled, config.max_frames)

    def spans(self, recording: Recording) -> list[Span]:
        return [self.corpus.span(recording)]

    def stores(self, device: torch.device, folder: Path | None) -> Iterator[tuple[str, FeatureStore]]:
        """One at a time, so that only one takes up room. Only the leader's are filled."""
        for name, network in (("model", self.model), ("untrained", untrained_twin(self.model))):
            yield (
                name,
                self._extract(partial(network.to(device).features, layer=self.layer), self.dim, folder),
            )
        audio = self.model.spec.audio
        yield "input", self._extract(input_extractor(self.model), audio.channels * audio.mel_bands, folder)

    def _extract(self, extract: Extractor, dim: int, folder: Path | None) -> FeatureStore:
        labelled = self.task.labelled
        budget = MEL_BATCH_SAMPLES if isinstance(self.model.encoder, MelEncoder) else WAVEFORM_BATCH_SAMPLES
        batches = list(_batches([each.recording.length for each in labelled], budget))
        edges = np.cumsum([0, *(len(each.labels) for each in labelled)])

        def load(number: int) -> list[Tensor]:
            return [
                torch.from_numpy(self.corpus.read(labelled[index].recording)) for index in batches[number]
            ]

        def compute(number: int, signals: list[Tensor]) -> Iterator[tuple[int, np.ndarray]]:
            features = extract(
                pad_sequence(signals, batch_first=True), torch.tensor([len(x) for x in signals])
            )
            for index, frames in zip(batches[number], features, strict=True):
                rows = torch.from_numpy(labelled[index].rows).long()
                kept, sums = rows[rows >= 0], frames.new_zeros(len(labelled[index].labels), dim)
                sums.index_add_(0, kept, frames[: len(rows)][rows >= 0])
                yield edges[index], (sums / kept.bincount()[:, None]).numpy()

        store, own = FeatureStore(edges[-1] * self.world.leads, dim, folder), self.world.own(len(batches))
        results = self.world.collect(map(list, map(compute, own, prefetch(load, own))), len(batches))
        for result in track(results, "Computing features", len(batches)):
            for start, rows in result:
                store.write(start, torch.from_numpy(rows))
        return store


def untrained_twin(model: AudioModel) -> AudioModel:
    """The run's network as it was before its first update."""
    twin = build_model(model.spec)
    assert isinstance(twin, AudioModel)
    if isinstance(model.encoder, MelEncoder):
        twin.encoder.front_end = copy.deepcopy(model.encoder.front_end)
    return twin.eval()


def input_extractor(model: AudioModel) -> Extractor:
    """The log-mel frame nearest to each of the model's frames."""
    front_end = LogMel(model.spec.audio)
    mel = front_end.geometry

    def extract(x: Tensor, lengths: Tensor) -> Tensor:
        x = torch.nn.functional.pad(x, (0, 0, 0, max(0, mel.min_samples - x.shape[1])))
        span = max(1, CHUNK_SAMPLES // mel.hop)
        starts = range(0, mel.frames(x.shape[1]) * mel.hop, span * mel.hop)
        frames = torch.cat([front_end(x[:, start : start + mel.samples(span)]) for start in starts], dim=1)
        centres = model.geometry.centres(torch.arange(model.geometry.frames(x.shape[1]), dtype=torch.float64))
        nearest = ((centres - mel.centres(0)) / mel.hop).round().long()
        nearest = torch.minimum(nearest, mel.frames(lengths)[:, None] - 1).clamp_min(0)
        return frames[torch.arange(len(x))[:, None], nearest]

    return extract


def _batches(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Recordings of like length together, so that little is padding."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        size = max(1, budget // lengths[order[0]])
        yield order[:size]
        del order[:size]
