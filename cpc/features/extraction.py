"""The one loop that runs extractors over data. Batches are read on a thread, and shared among the ranks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from cpc.data.recordings import Recording
from cpc.features.finite import require_finite
from cpc.modalities.source import Extractor, Source
from cpc.runtime.console import track
from cpc.runtime.prefetch import prefetch
from cpc.runtime.world import ALONE, World

T = TypeVar("T")
_Computed = dict[int, dict[str, Tensor] | None]
"""The frames of one batch, by recording and extractor. None is a recording that was not read."""


def frames_of(
    source: Source,
    recordings: Sequence[Recording],
    extractor: Extractor,
    device: torch.device,
    world: World = ALONE,
) -> Iterator[tuple[int, Iterator[Tensor]]]:
    """Yield this rank's share of the recordings: the number of each, and its (frames, dim) in pieces.

    Memory is bounded however long a recording is. The pieces of a damaged file raise `Unreadable`.
    """
    for batch in _compute(source, recordings, {"": extractor}, device, world, may_stream=True)[1]:
        for index, features in batch.items():
            pieces = extractor.stream(recordings[index]) if features is None else [features[""]]
            yield index, map(require_finite, pieces)


def extract(
    source: Source,
    recordings: Sequence[Recording],
    extractors: Mapping[str, Extractor],
    reduce: Callable[[str, int, Tensor], T],
    device: torch.device,
    world: World = ALONE,
) -> Iterator[tuple[int, dict[str, T]]]:
    """Yield the number of each readable recording, with `reduce(name, number, frames)` for each extractor.

    Every rank reduces its own share, and the main rank alone yields them all.
    """

    def reduced(batch: _Computed) -> list[tuple[int, dict[str, T]]]:
        return [
            (index, {name: reduce(name, index, frames) for name, frames in features.items()})
            for index, features in batch.items()
            if features is not None
        ]

    count, batches = _compute(source, recordings, extractors, device, world, may_stream=False)
    for results in world.collect(map(reduced, batches), count):
        yield from results


def _compute(
    source: Source,
    recordings: Sequence[Recording],
    extractors: Mapping[str, Extractor],
    device: torch.device,
    world: World,
    may_stream: bool,
) -> tuple[int, Iterable[_Computed]]:
    """Give the number of batches on all ranks, and this rank's."""
    batches = list(source.batches(recordings, device))

    def read(number: int) -> dict[int, np.ndarray | None]:
        inputs = source.read([recordings[index] for index in batches[number]], may_stream)
        return dict(zip(batches[number], inputs, strict=True))

    def compute(inputs: dict[int, np.ndarray | None]) -> _Computed:
        computed: _Computed = dict.fromkeys(inputs)
        if present := {index: x for index, x in inputs.items() if x is not None}:
            batch = source.collate(list(present.values()))
            features = {name: extractor.compute(*batch) for name, extractor in extractors.items()}
            for row, index in enumerate(present):
                computed[index] = {
                    name: x[row, : source.frames(recordings[index])] for name, x in features.items()
                }
        return computed

    own = world.own(len(batches))
    return len(batches), track(map(compute, prefetch(read, own)), "Computing features", len(own))
