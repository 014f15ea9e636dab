"""Recordings, as an audio model reads them."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus, Recording, Span, audio_corpus
from cpc.data.manifest import list_items
from cpc.data.splits import complete_splits
from cpc.features.extractor import Extractor
from encoders.audio_model import CHUNK_SAMPLES, AudioModel
from encoders.errors import InputError
from encoders.latent import MelEncoder
from encoders.logmel import LogMel
from encoders.model import build_model
from encoders.output import Layer

# Samples in a batch, padding included. The waveform encoder holds 100 numbers for each.
MEL_BATCH_SAMPLES, WAVEFORM_BATCH_SAMPLES = 1 << 22, 1 << 20


class AudioSource:
    """images.py has the same members. No file is decoded before `recordings` is read."""

    unit = "recording"
    default_layer: Layer = "context"

    def __init__(self, model: AudioModel, config: DataConfig, completes_splits: bool) -> None:
        self.model, self.config, self._completes_splits = model, config, completes_splits
        self.items = list_items(config)
        self.batch_samples = (
            MEL_BATCH_SAMPLES if isinstance(model.encoder, MelEncoder) else WAVEFORM_BATCH_SAMPLES
        )

    @cached_property
    def corpus(self) -> Corpus:
        # Strictly, because silence in place of damage would pass for the file's features.
        corpus = audio_corpus(
            self.items, self.config, self.model.sample_rate, self.model.channels, strict=True
        )
        return corpus.at_least(self.model.geometry.min_samples, "one frame")

    @cached_property
    def recordings(self) -> Sequence[Recording]:
        return complete_splits(self.corpus.recordings) if self._completes_splits else self.corpus.recordings

    def spans(self, recording: Recording) -> list[Span]:
        return [self.corpus.span(recording)]

    def frames(self, recording: Recording) -> int:
        return int(self.model.geometry.frames(recording.length))

    def seconds(self, recording: Recording) -> tuple[float, float]:
        """Its start and end within its file."""
        return recording.start / self.model.sample_rate, (
            recording.start + recording.length
        ) / self.model.sample_rate

    def cut(self, recording: Recording, frames: range) -> Recording:
        """The stretch that gives these frames."""
        offset = frames.start * self.model.geometry.hop
        length = min(self.model.geometry.samples(len(frames)), recording.length - offset)
        return replace(recording, start=recording.start + offset, length=length)

    def batches(self, recordings: Sequence[Recording], device: torch.device) -> Iterator[list[int]]:
        """Recordings of like length together, so that little is padding."""
        order, first = sorted(range(len(recordings)), key=lambda index: -recordings[index].length), 0
        while first < len(order):
            size = max(1, self.batch_samples // recordings[order[first]].length)
            yield order[first : first + size]
            first += size

    def read(self, recordings: Sequence[Recording]) -> list[np.ndarray | None]:
        return [self.corpus.read(recording) for recording in recordings]

    def collate(self, signals: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        x = pad_sequence([torch.from_numpy(signal) for signal in signals], batch_first=True)
        return x, torch.tensor([len(signal) for signal in signals])

    def extractor(self, name: str, layer: Layer, pool: str, device: torch.device) -> Extractor:
        """Of the `model`, its `untrained` twin or the `input`. Frames are never pooled here."""
        if pool == "2x2":
            raise InputError("--pool 2x2 is for a grid of patches. For audio, choose none or mean.")
        if name == "input":
            return _nearest_log_mel(self.model)
        model = self.model if name == "model" else untrained_twin(self.model)
        dim = model.latent_dim if layer == "latent" else model.context_dim
        return Extractor(partial(model.to(device).features, layer=layer), dim)


def untrained_twin(model: AudioModel) -> AudioModel:
    """The run's network as it was before its first update."""
    twin = build_model(model.spec)
    assert isinstance(twin, AudioModel)
    if isinstance(model.encoder, MelEncoder):
        twin.encoder.front_end = copy.deepcopy(model.encoder.front_end)
    return twin.eval()


def _nearest_log_mel(model: AudioModel) -> Extractor:
    """The log-mel frame nearest to each of the model's frames."""
    front_end = LogMel(model.spec.audio)
    mel = front_end.geometry

    def extract(x: Tensor, lengths: Tensor) -> Tensor:
        count = model.geometry.frames(x.shape[1])
        x = torch.nn.functional.pad(x, (0, 0, 0, max(0, mel.min_samples - x.shape[1])))
        span = max(1, CHUNK_SAMPLES // mel.hop)
        starts = range(0, mel.frames(x.shape[1]) * mel.hop, span * mel.hop)
        frames = torch.cat([front_end(x[:, start : start + mel.samples(span)]) for start in starts], dim=1)
        centres = model.geometry.centres(torch.arange(count, dtype=torch.float64))
        nearest = ((centres - mel.centres(0)) / mel.hop).round().long()
        nearest = torch.minimum(nearest, mel.frames(lengths)[:, None] - 1).clamp_min(0)
        return frames[torch.arange(len(x))[:, None], nearest]

    return Extractor(extract, front_end.dim)
