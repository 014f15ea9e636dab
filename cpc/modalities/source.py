"""Data as a trained model reads it. Features, probes, predictors and reports all start from a `Source`."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cpc.data.config import DataConfig
from cpc.data.items import Item
from cpc.data.recordings import Recording
from cpc.data.seen import Span
from cpc.modalities.exhibits import Content
from cpc.modalities.table import KINDS, modality_of
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.build import untrained_twin


class Unreadable(InputError):
    """One item is damaged, and the others may still be used."""


class Event(NamedTuple):
    """This is one occurrence of a class, from `start` to `end` seconds."""

    start: float
    end: float
    label: str
    confidence: float


def _unreadable(recording: Recording) -> Iterator[Tensor]:
    raise Unreadable(f"{recording.item.name}: it cannot be read")
    yield


class Extractor(NamedTuple):
    """This is one kind of features, as a function of the input."""

    compute: Callable[[Tensor, Tensor], Tensor]
    """Maps a padded batch and its lengths to (batch, frames, dim), on the CPU. A grid is read row by row."""
    dim: int
    stream: Callable[[Recording], Iterator[Tensor]] = _unreadable
    """Gives the frames of a recording that no batch holds, in pieces."""


class Variant(NamedTuple):
    """Names one way to take features from a network. Features that have no network have no layer."""

    layer: Layer | None
    pool: str


class Variants(NamedTuple):
    """Says how one pass gives several variants, side by side."""

    extractor: Extractor
    pool: str
    """This pooling of the extractor's frames holds them all."""
    columns: dict[Variant, np.ndarray]


class Source:
    """Holds the items of some data. No file is decoded before `recordings` is read."""

    model: Any
    has_time: bool
    """Whether its items have moments, which can be cut out and labelled. If so, it is a `SequenceSource`."""
    names_bad_items = False
    """Whether it warns of an unreadable item itself, when it meets one."""
    time_unit = "s"
    """A model that has no clock counts its look-ahead in rows or tokens."""
    speed_unit: str
    """It follows a number of `amount` each second, as in "images/s"."""
    portable_features: tuple[str, ...] = ()
    """Those of `input` and `classic` that ONNX can compute from what the model is given."""

    def __init__(self, model: Model, config: DataConfig, completes_splits: bool) -> None:
        self.model, self.config, self._completes_splits = model, config, completes_splits
        self.unit = KINDS[model.spec.kind].item

    @cached_property
    def items(self) -> Sequence[Item]:
        """These are the items as they were listed, with their columns."""
        raise NotImplementedError

    @cached_property
    def recordings(self) -> Sequence[Recording]:
        """These are the usable items, with their splits and groups. They keep their identity."""
        raise NotImplementedError

    def spans(self, recording: Recording) -> list[Span]:
        """Give the signs by which pretraining would have recorded it."""
        raise NotImplementedError

    def shape(self, recording: Recording) -> tuple[int, ...]:
        """Give its (frames,), or (rows, cols)."""
        raise NotImplementedError

    def frames(self, recording: Recording, pool: str = "none") -> int:
        """Count the vectors that an extractor with this `pool` gives for it."""
        return math.prod(self.shape(recording))

    def batches(self, recordings: Sequence[Recording], device: torch.device) -> Iterator[list[int]]:
        """Divide the recordings' numbers into batches that suit the device."""
        raise NotImplementedError

    def read(self, recordings: Sequence[Recording], may_stream: bool = False) -> list[np.ndarray | None]:
        """Read each, or give None if it is skipped or, with `may_stream`, left to `Extractor.stream`."""
        raise NotImplementedError

    def take(self, given: Any, sample_rate: float | None, **reading: Any) -> np.ndarray:
        """Make what `read` would give of anything that the model's `embed` takes. It needs no data."""
        raise NotImplementedError

    def holds_several(self, array: Any) -> bool:
        """Say whether the first axis of a user's array counts items."""
        return bool(array.ndim > 2)

    def write(self, given: Any, stem: Path, sample_rate: float | None = None) -> Path:
        """Save an array as a file of this kind, with a suffix of its own, and give the file."""
        raise NotImplementedError

    def excerpt(self, recording: Recording) -> Any:
        """Give a recording as `write` takes it."""
        return self.read([recording])[0]

    def collate(self, inputs: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Join what `read` gave into a batch and its lengths."""
        raise NotImplementedError

    def extractor(self, name: str, layer: Layer, pool: str, device: torch.device) -> Extractor:
        """Make the extractor of the `model`, of its `untrained` twin, or of the raw `input`."""
        self.model.require_pool(pool)
        layer = self.model.choose_layer(layer)
        if name == "input":
            return self.raw_input(pool)
        model = self.model if name == "model" else untrained_twin(self.model)
        return self.features_of(model.to(device), layer, pool)

    def features_of(self, model: Any, layer: Layer, pool: str) -> Extractor:
        """Make the extractor of any model that reads its input as this source's does."""
        raise NotImplementedError

    def variants_of(self, model: Any, variants: Sequence[Variant]) -> Variants:
        """Make one extractor for several variants of a model's features, or with None of the raw input."""
        raise NotImplementedError

    def input_identity(self) -> list[object]:
        """Give all that the raw input's features depend on, beside the data."""
        spec = self.model.spec
        return [repr(each) for each in (self.model.geometry, spec.audio, spec.image, spec.series, spec.text)]

    def counterpart(self, other: Any, recording: Recording) -> Recording:
        """Find what a recording of another model's source is in this one, which reads the same data."""
        return recording

    def nearest_frames(self, own: Recording, other: Any, recording: Recording) -> np.ndarray:
        """For each frame of the other source's recording, give the nearest frame of its counterpart `own`."""
        raise NotImplementedError

    def amount(self, recording: Recording) -> float:
        """Say how much data a recording is, for speeds."""
        return recording.length

    def raw_input(self, pool: str) -> Extractor:
        """Make the extractor of the control that has no network."""
        raise NotImplementedError

    def portable_input(self, x: Tensor) -> Tensor:
        """Compute the frames of `raw_input` for ONNX, if `portable_features` names it."""
        raise NotImplementedError

    def changes(self, column: str) -> bool:
        """Say whether a column's label changes within any item."""
        return False

    def for_tuning(
        self, x: Tensor, lengths: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Make a batch ready for `Model.pooled`. With `rng` it is mildly augmented, but never mirrored."""
        raise NotImplementedError

    def patch_features(self, x: Tensor) -> Tensor:
        """Describe a batch that has no time as a fine grid (batch, rows, cols, dim), on the CPU."""
        raise NotImplementedError

    def as_seen(self, recording: Recording) -> np.ndarray:
        """Give the picture that such a grid covers, as (height, width, 3) bytes."""
        raise NotImplementedError

    def origin(self, recording: Recording, frames: range) -> str:
        """Say where these frames are, for a report."""
        return recording.item.plain_name

    def exhibit(self, recording: Recording, frames: range) -> Content:
        """Give the input of these frames, for a report."""
        raise NotImplementedError

    def event_files(self, path: Path, events: Sequence[Event]) -> dict[str, str]:
        """Write a file's events for other programs: the text of each new file, by the end of its name."""
        return {}


def open_source(model: Model, config: DataConfig, completes_splits: bool = True) -> Source:
    """Open data in the way of the model's kind."""
    return modality_of(model.spec.kind).source(model, config, completes_splits)
