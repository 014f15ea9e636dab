"""Recordings of any kind, as a model of sequences reads them. images.py has the same members."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus, Recording, Span
from cpc.data.held import HeldSamples
from cpc.data.items import Item
from cpc.data.splits import draw_splits
from cpc.modalities.source import Extractor
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.build import untrained_twin
from encoders.models.sequence import SequenceModel


class SequenceSource:
    unit = "recording"
    batch_samples: int
    """Padding included."""

    def __init__(self, model: SequenceModel, config: DataConfig, completes_splits: bool) -> None:
        self.model, self.config, self._completes_splits = model, config, completes_splits

    def open(self) -> Corpus:
        raise NotImplementedError

    def raw_input(self) -> Extractor:
        """The `input` control."""
        raise NotImplementedError

    @cached_property
    def items(self) -> Sequence[Item]:
        return [recording.item for recording in self.corpus.recordings]

    @cached_property
    def corpus(self) -> Corpus:
        return self.open().at_least(self.model, self.model.geometry.min_samples, "one frame")

    @cached_property
    def recordings(self) -> Sequence[Recording]:
        return draw_splits(self.corpus, self.model) if self._completes_splits else self.corpus.recordings

    def spans(self, recording: Recording) -> list[Span]:
        return [self.corpus.span(recording)]

    def frames(self, recording: Recording) -> int:
        return int(self.model.geometry.frames(recording.length))

    def seconds(self, recording: Recording) -> tuple[float, float]:
        """Its start and end within its file, or on its table's own clock."""
        samples, rate = self.corpus.samples, self.model.sample_rate
        origin = samples.held[recording.source].origin if isinstance(samples, HeldSamples) else 0
        return origin + recording.start / rate, origin + (recording.start + recording.length) / rate

    def track(self, recording: Recording, column: str) -> np.ndarray | None:
        """The label at each frame's centre, if it changes within the recording."""
        samples = self.corpus.samples
        if not isinstance(samples, HeldSamples) or column not in (
            tracks := samples.held[recording.source].tracks
        ):
            return None
        centres = self.model.geometry.centres(np.arange(self.frames(recording)))
        return tracks[column][recording.start + centres.astype(int)]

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
            raise InputError(
                f"--pool 2x2 is for images. For {self.model.spec.kind}, choose none, mean or mean-std."
            )
        if name == "input":
            return self.raw_input()
        model = self.model if name == "model" else untrained_twin(self.model)
        dim = model.latent_dim if layer == "latent" else model.context_dim
        return Extractor(partial(model.to(device).features, layer=layer), dim)
