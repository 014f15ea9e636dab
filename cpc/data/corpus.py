"""Usable recordings with their samples, from files or from a torch Dataset."""

import logging
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpc.data.compact import ints, spread
from cpc.data.config import DataConfig
from cpc.data.held import Held, HeldSamples
from cpc.data.items import Item
from cpc.data.listing import require_column
from cpc.data.recordings import Recording, Recordings
from cpc.data.samples import Samples
from cpc.data.seen import Seen, Span
from encoders.errors import InputError
from encoders.kinds import Split
from encoders.messages import counted, some
from encoders.models.sequence import SequenceModel

log = logging.getLogger(__name__)

# A Dataset of up to so many items is read whole: that costs no more than its first updates.
MOST_READ_ITEMS, SURVEYED_ITEMS = 256, 64


def dataset_length(dataset: Any) -> int:
    """Give a Dataset's length, or refuse it if it has none."""
    if not hasattr(dataset, "__len__") or len(dataset) == 0:
        raise InputError("The dataset must have a length, and at least one item.")
    return len(dataset)


def dataset_content(dataset: Any, index: int) -> Any:
    """Give an item itself, or the first of its tuple."""
    content = dataset[index]
    return content[0] if isinstance(content, tuple) else content


def dataset_indices(dataset: Any, surveyed: bool) -> Sequence[int]:
    """List all items of a Dataset, or a few evenly spaced ones for a survey."""
    indices = range(dataset_length(dataset))
    return spread(indices, SURVEYED_ITEMS) if surveyed else indices


def dataset_items(dataset: Any, surveyed: bool = False) -> Iterator[tuple[Item, Any]]:
    """Yield a name and the content for each of `dataset_indices`."""
    for index in dataset_indices(dataset, surveyed):
        yield Item(Path("dataset"), array="item", row=index), dataset_content(dataset, index)


class NeedsFullRead(Exception):
    """A survey shows that a Dataset's items cannot be taken as they come."""


class DatasetSamples(Samples):
    """Reads a map-style Dataset. `convert` turns an item and its name into (time, channels).

    If it is `surveyed`, only a few items are read now, and all are given their mean length.
    """

    def __init__(
        self, dataset: Any, channels: int, convert: Callable[[Any, str], np.ndarray], surveyed: bool
    ) -> None:
        self._dataset, self.channels, self._convert, self.surveyed = dataset, channels, convert, surveyed
        self.lengths = [len(self.item(index)) for index in dataset_indices(dataset, surveyed)]
        if surveyed:
            self.lengths = [round(statistics.mean(self.lengths))] * len(dataset)

    def digest(self, source: int) -> str:
        return f"item-{source}"  # Not the content, which a Dataset may draw at random.

    def read(self, source: int, start: int, count: int) -> np.ndarray:
        return self.item(source)[start : start + count]

    def item(self, index: int) -> np.ndarray:
        """Read a whole item as (time, channels)."""
        return self._convert(dataset_content(self._dataset, index), f"Dataset item {index}")


@dataclass(frozen=True)
class Corpus:
    """Holds recordings, with the source of their samples and its rate."""

    recordings: Recordings
    samples: Samples
    rate: float

    @property
    def is_surveyed(self) -> bool:
        """The lengths are then only an estimate."""
        return isinstance(self.samples, DatasetSamples) and self.samples.surveyed

    def read(self, recording: Recording, offset: int = 0, count: int | None = None) -> np.ndarray:
        """Read (time, channels) samples, cut off at the recording's end."""
        left = recording.length - offset
        return self.samples.read(recording.source, recording.start + offset, min(left, count or left))

    def blocks(self, recording: Recording) -> Iterator[np.ndarray]:
        """Give all of a recording, in pieces of bounded size."""
        return self.samples.blocks(recording.source, recording.start, recording.length)

    def only(self, split: Split) -> "Corpus":
        """Keep the recordings of one split."""
        return self.picked(self.recordings.is_in(split))

    def picked(self, which: np.ndarray) -> "Corpus":
        """Keep the recordings with these numbers, or those that a mask marks."""
        return replace(self, recordings=self.recordings.picked(which))

    def seen(self) -> Seen:
        """List all recordings with their spans."""
        own = self.recordings

        def spans() -> Iterable[Iterable[Span]]:
            digests = map(self.samples.digest, ints(own.sources))
            return zip(map(Span, digests, ints(own.starts), ints(own.starts + own.lengths)))

        return Seen(own.items, spans)

    def span(self, recording: Recording) -> Span:
        """Give the sign by which a recording is recognised under any name."""
        return Span(
            self.samples.digest(recording.source), recording.start, recording.start + recording.length
        )

    def at_least(self, model: SequenceModel, samples: int, purpose: str) -> "Corpus":
        """Leave out the recordings that are shorter than `samples`, and name them in a warning."""
        is_kept = self.recordings.lengths >= samples
        short = [r.item.name for r in self.recordings.picked(~is_kept)]
        need = f"the {model.duration(samples)} that {purpose} needs"
        if not is_kept.any():
            remedy = "a lower --piece-frames" if model.spec.network.is_continued else "shorter frames"
            raise InputError(f"Every recording is shorter than {need}. Use longer ones, or {remedy}.")
        if short:
            log.warning(
                "Skipped %s shorter than %s: %s.", counted(len(short), "recording"), need, some(short, 20)
            )
        return self.picked(is_kept)


def dataset_corpus(samples: DatasetSamples, rate: float) -> Corpus:
    """Make a corpus in which each item of a Dataset is a recording and a group."""
    recordings = [
        Recording(Item(Path(f"item {index}")), index, 0, length, f"{index:012}", "train")
        for index, length in enumerate(samples.lengths)
    ]
    return Corpus(Recordings.of(recordings), samples, rate)


def held_corpus(held: Sequence[Held], config: DataConfig, rate: float, names: Sequence[str] = ()) -> Corpus:
    """Make a corpus of arrays that are at hand. `names` are those of tokens."""
    group = config.group and require_column([each.item for each in held], config.group, "--group")
    recordings = [
        Recording(
            each.item,
            index,
            0,
            len(each.values),
            (group and each.item.columns.get(group)) or each.group,
            each.item.split,
        )
        for index, each in enumerate(held)
    ]
    return Corpus(Recordings.of(recordings), HeldSamples(held, names), rate)
