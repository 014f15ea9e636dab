"""Recordings of any kind, as a model of sequences reads them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cpc.data.alignments import Alignment, read_alignments
from cpc.data.corpus import Corpus
from cpc.data.held import HeldSamples
from cpc.data.items import Item
from cpc.data.marks import MARK_COLUMN
from cpc.data.recordings import Recording
from cpc.data.seen import Span
from cpc.data.splits import draw_splits
from cpc.modalities.exhibits import Strip
from cpc.modalities.source import Extractor, Source, Unreadable, Variant, Variants
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.pooling import POOLS_OVER_TIME, statistics_of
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
    speed_unit = "samples/s"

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
        return self._everything.at_least(self.model, self.model.geometry.min_samples, "one frame")

    @cached_property
    def _everything(self) -> Corpus:
        return self.open()

    @cached_property
    def _whole_items(self) -> dict[tuple[object, ...], Recording]:
        return {_identity(each.item): each for each in self._everything.recordings}

    @cached_property
    def recordings(self) -> Sequence[Recording]:
        return list(
            draw_splits(self.corpus, self.config, self.model, self.splits_by_time)
            if self._completes_splits
            else self.corpus.recordings
        )

    def spans(self, recording: Recording) -> list[Span]:
        return [self._everything.span(recording)]

    def shape(self, recording: Recording) -> tuple[int, ...]:
        return (max(1, int(self.model.geometry.frames(recording.length))),)

    def seconds(self, recording: Recording) -> tuple[float, float]:
        """Give its start and end within its file, or on its table's own clock."""
        samples, rate = self.corpus.samples, self.model.sample_rate
        origin = samples.held[recording.source].origin if isinstance(samples, HeldSamples) else 0
        return origin + recording.start / rate, origin + (recording.start + recording.length) / rate

    def dates(self, path: Path, seconds: np.ndarray) -> Any:
        """Turn times of a file into dates, or give None if it has no calendar."""
        return None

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

    def files_to_mark(self) -> list[Path]:
        """List the files that marks may be for. Clips that are marks themselves count only if all are."""
        others = [each for each in self.recordings if MARK_COLUMN not in each.item.columns]
        return [each.item.path for each in others or self.recordings]

    def alignments(self, segments: Path, label: str | None) -> dict[Path, Alignment]:
        """Read the labelled stretches of its files."""
        rates, reading = dict.fromkeys(self.files_to_mark(), 1), self.config.reading
        return read_alignments(segments.expanduser(), rates, label, reading.encoding, reading.date_order)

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
        """Put neighbours of like length together, so that little is padding and no file is decoded twice."""
        samples = self._everything.samples
        places = [samples.neighbourhood(each.source, each.start, each.length) for each in recordings]
        batch, longest = list[int](), 0
        for index in sorted(range(len(recordings)), key=lambda i: (places[i], -recordings[i].length)):
            length = recordings[index].length
            if batch and (length > longest or (len(batch) + 1) * longest > self.batch_samples):
                yield batch
                batch = []
            longest = longest if batch else length
            batch.append(index)
        yield from [batch] if batch else []

    def read(self, recordings: Sequence[Recording], may_stream: bool = False) -> list[np.ndarray | None]:
        def if_short_and_sound(recording: Recording) -> np.ndarray | None:
            with suppress(InputError):  # Streaming names the damage, where it is the caller's to handle.
                return None if recording.length > self.batch_samples else self.corpus.read(recording)
            return None

        return list(map(if_short_and_sound if may_stream else self._everything.read, recordings))

    def take(self, given: Any, sample_rate: float | None, **reading: Any) -> np.ndarray:
        return np.concatenate(list(self.model.read(given, sample_rate, **reading)))

    def resampled(self, samples: np.ndarray, model: SequenceModel) -> np.ndarray:
        """Convert the samples of another model to this one's."""
        raise InputError(
            "The two models of this predictor read their input in different ways, so it cannot stream. Use "
            "its `events` on whole recordings."
        )

    def collate(self, signals: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        x = pad_sequence([torch.from_numpy(signal) for signal in signals], batch_first=True)
        # The counterpart of another model's recording may be too short for a frame of this one.
        lengths = torch.tensor([len(signal) for signal in signals]).clamp_min(self.model.geometry.min_samples)
        return (
            x if x.shape[1] == lengths.max() else F.pad(x, (0, 0, 0, int(lengths.max()) - x.shape[1]))
        ), lengths

    def features_of(self, model: SequenceModel, layer: Layer, pool: str) -> Extractor:
        """Make a model's extractor. Frames are never pooled here, because labels may divide them."""

        def stream(recording: Recording) -> Iterator[Tensor]:
            try:
                yield from model.pieces(self.corpus.blocks(recording), layer)
            except InputError as error:
                raise Unreadable(f"{recording.item.name}: {error.with_flags}") from None

        return Extractor(partial(model.features, layer=layer), model.width(layer), stream)

    def variants_of(self, model: SequenceModel | None, variants: Sequence[Variant]) -> Variants:
        if model is None:
            extractor = self.raw_input(variants[0].pool)
            return Variants(extractor, *columns_over_time({None: extractor.dim}, variants))
        widths: dict[Any, int] = {each.layer: model.width(str(each.layer)) for each in variants}
        extractor = Extractor(partial(model.features, layer=list(widths)), sum(widths.values()))
        return Variants(extractor, *columns_over_time(widths, variants))

    def counterpart(self, other: "SequenceSource", recording: Recording) -> Recording:
        if (own := self._whole_items.get(key := _identity(recording.item))) is None:
            raise InputError(
                f"The two models do not read {recording.item.name} alike. Probe each on its own."
            )
        whole = other._whole_items[key]
        scale = own.length / whole.length
        start = min(round((recording.start - whole.start) * scale), own.length - 1)
        length = max(1, min(round(recording.length * scale), own.length - start))
        return replace(own, start=own.start + start, length=length)

    def nearest_frames(self, own: Recording, other: "SequenceSource", recording: Recording) -> np.ndarray:
        geometry = self.model.geometry
        centres = (
            other.model.geometry.centres(np.arange(other.frames(recording))) * own.length / recording.length
        )
        return (
            np.rint((centres - geometry.centres(0)) / geometry.hop).astype(int).clip(0, self.frames(own) - 1)
        )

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
        return f"{super().origin(recording, frames)} at {self.place(self.cut(recording, frames), 0)}"

    def place(self, recording: Recording, sample: int) -> str:
        """Put the time of a recording's sample into words, as a date if its file has those."""
        seconds = self.seconds(recording)[0] + sample / self.model.sample_rate
        if (dates := self.dates(recording.item.path, np.array([seconds]))) is not None:
            return f"{dates[0]:%Y-%m-%d %H:%M:%S %Z}".strip()
        return f"{seconds:.2f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))

    @property
    def signal_names(self) -> Sequence[str]:
        """These are the parts of the input that an anomaly can be blamed on."""
        return ()

    def signal_statistics(self, x: Tensor) -> Tensor:
        """Describe each of those in windows (batch, time, channels), as (batch, signals, statistics)."""
        return torch.zeros(len(x), 0, 0)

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


def columns_over_time(
    widths: Mapping[Layer | None, int], variants: Sequence[Variant]
) -> tuple[str, dict[Variant, np.ndarray]]:
    """Give the pooling that holds all variants, and their columns, for layers of these widths."""
    wanted = {name for variant in variants for name in statistics_of(variant.pool)}
    held = [name for name in statistics_of(POOLS_OVER_TIME[-1]) if name in wanted]
    places = np.arange(len(held) * sum(widths.values())).reshape(len(held), -1)
    by_layer = dict(zip(widths, np.split(places, np.cumsum(list(widths.values()))[:-1], axis=1), strict=True))
    columns = {
        variant: by_layer[variant.layer][list(map(held.index, statistics_of(variant.pool)))].flatten()
        for variant in variants
    }
    return "none" if variants[0].pool == "none" else "-".join(held), columns


def _identity(item: Item) -> tuple[object, ...]:
    return item.name, item.start, item.end
