"""Recordings of any kind, as a model of sequences reads them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cpc.data.alignments import Alignment, read_alignments
from cpc.data.corpus import Corpus, Recording, Span
from cpc.data.held import HeldSamples
from cpc.data.items import Item
from cpc.data.splits import draw_splits
from cpc.modalities.exhibits import Strip
from cpc.modalities.source import Extractor, Source, Unreadable
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.sequence import SequenceModel

MIN_FRAME_SECONDS = 0.01
# Fine-tuning skips up to this share of an item's start.
TUNING_CROP = 0.15
USUAL_WINDOW_FRAMES = 16


class SequenceSource(Source):
    """A subclass opens the corpus, and knows its raw input and its augmentation."""

    model: SequenceModel
    has_time = True
    splits_by_time = True
    """Whether too few groups are split along their length."""
    batch_samples: int
    """Padding included."""

    def open(self) -> Corpus:
        """Read the data, or its cache."""
        raise NotImplementedError

    def augment(self, x: Tensor, lengths: Tensor, rng: np.random.Generator) -> Tensor:
        """Vary a batch mildly, for fine-tuning."""
        raise NotImplementedError

    @cached_property
    def items(self) -> Sequence[Item]:
        return [recording.item for recording in self.corpus.recordings]

    @cached_property
    def corpus(self) -> Corpus:
        """These are the recordings that hold at least one frame."""
        return self.open().at_least(self.model, self.model.geometry.min_samples, "one frame")

    @cached_property
    def recordings(self) -> Sequence[Recording]:
        return (
            draw_splits(self.corpus, self.model, self.splits_by_time)
            if self._completes_splits
            else self.corpus.recordings
        )

    def spans(self, recording: Recording) -> list[Span]:
        return [self.corpus.span(recording)]

    def shape(self, recording: Recording) -> tuple[int, ...]:
        return (int(self.model.geometry.frames(recording.length)),)

    def seconds(self, recording: Recording) -> tuple[float, float]:
        """Give its start and end within its file, or on its table's own clock."""
        samples, rate = self.corpus.samples, self.model.sample_rate
        origin = samples.held[recording.source].origin if isinstance(samples, HeldSamples) else 0
        return origin + recording.start / rate, origin + (recording.start + recording.length) / rate

    def changes(self, column: str) -> bool:
        samples = self.corpus.samples
        return isinstance(samples, HeldSamples) and any(column in each.tracks for each in samples.held)

    def track(self, recording: Recording, column: str) -> np.ndarray | None:
        """Give the label of each sample, if it changes within the recording's file."""
        samples = self.corpus.samples
        track = (
            samples.held[recording.source].tracks.get(column) if isinstance(samples, HeldSamples) else None
        )
        return None if track is None else track[recording.start : recording.start + recording.length]

    def alignments(self, segments: Path, label: str | None) -> dict[Path, Alignment]:
        """Read the labelled stretches of its files."""
        rates = {each.item.path: 1 for each in self.recordings}
        return read_alignments(segments.expanduser(), rates, label, self.config.reading.encoding)

    @property
    def time_tolerance(self) -> float:
        """This is how many seconds labels may run past their recording."""
        return 2 * max(self.model.geometry.hop / self.model.sample_rate, MIN_FRAME_SECONDS) + 1e-9

    def search_frames(self) -> int:
        """Give the usual length of a window in an index."""
        return USUAL_WINDOW_FRAMES

    def example_samples(self, usual_mark: float) -> float:
        """Give the usual length of an example, from that of a mark."""
        return min(usual_mark, self.model.geometry.samples(USUAL_WINDOW_FRAMES))

    def cut(self, recording: Recording, frames: range) -> Recording:
        """Cut out the stretch that gives these frames."""
        offset = frames.start * self.model.geometry.hop
        length = min(self.model.geometry.samples(len(frames)), recording.length - offset)
        return replace(recording, start=recording.start + offset, length=length)

    def batches(self, recordings: Sequence[Recording], device: torch.device) -> Iterator[list[int]]:
        """Put recordings of like length together, so that little is padding."""
        order, first = sorted(range(len(recordings)), key=lambda index: -recordings[index].length), 0
        while first < len(order):
            size = max(1, self.batch_samples // recordings[order[first]].length)
            yield order[first : first + size]
            first += size

    def read(self, recordings: Sequence[Recording], may_stream: bool = False) -> list[np.ndarray | None]:
        def if_short_and_sound(recording: Recording) -> np.ndarray | None:
            with suppress(InputError):  # Streaming names the damage, where it is the caller's to handle.
                return None if recording.length > self.batch_samples else self.corpus.read(recording)
            return None

        return list(map(if_short_and_sound if may_stream else self.corpus.read, recordings))

    def collate(self, signals: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        x = pad_sequence([torch.from_numpy(signal) for signal in signals], batch_first=True)
        return x, torch.tensor([len(signal) for signal in signals])

    def features_of(self, model: SequenceModel, layer: Layer, pool: str) -> Extractor:
        """Make a model's extractor. Frames are never pooled here, because labels may divide them."""

        def stream(recording: Recording) -> Iterator[Tensor]:
            try:
                yield from model.pieces(self.corpus.blocks(recording), layer)
            except InputError as error:
                raise Unreadable(f"{recording.item.name}: {error.with_flags}") from None

        return Extractor(partial(model.features, layer=layer), model.width(layer), stream)

    def for_tuning(
        self, x: Tensor, lengths: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        if rng is None:
            return x, lengths
        x, shares = self.augment(x, lengths, rng), torch.from_numpy(rng.uniform(-1, 1, len(x))).float().abs()
        skipped = (TUNING_CROP * shares * (lengths - self.model.geometry.min_samples)).long()
        rows = [row.roll(-int(count), 0) for row, count in zip(x, skipped, strict=True)]
        return torch.stack(rows), lengths - skipped

    def origin(self, recording: Recording, frames: range) -> str:
        return f"{super().origin(recording, frames)} at {self.place(self.cut(recording, frames).start)}"

    def place(self, sample: int) -> str:
        """Put a position into words."""
        return f"{sample / self.model.sample_rate:,.2f} s"

    def input_strips(self, raw_input: np.ndarray) -> list[Strip]:
        """Choose what a report draws of the raw input (frames, dim), above the features."""
        return []

    def frame_names(self, recording: Recording) -> list[str]:
        """Give a word for each frame, if frames are words."""
        return []


def along_time(source: Source, purpose: str) -> SequenceSource:
    """Give the source as one of sequences, or refuse the flag `purpose`, which needs that."""
    if not isinstance(source, SequenceSource):
        raise InputError(f"{purpose} is about time, which {source.unit}s do not have. Leave it out.")
    return source
