"""The one loop that computes features over data. Batches are read on a thread, and shared among the ranks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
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
Content = TypeVar("Content")
Reader = Callable[[list[Recording]], Sequence[Content | None]]
"""Gives the content of each recording of a batch, or None for one that it does not read."""


def over_batches(
    source: Source,
    recordings: Sequence[Recording],
    read: Reader[Content],
    compute: Callable[[dict[int, Content]], Iterable[T]],
    device: torch.device,
    world: World = ALONE,
) -> Iterator[tuple[int, T]]:
    """Yield the number of each readable recording, with its result.

    `compute` gets a batch's contents by their numbers, and gives a result for each. Every rank computes its
    own share, and the main rank alone yields them all.
    """
    count, batches = _own_batches(source, recordings, read, compute, device, world)
    for results in world.collect((list(results.items()) for _, results in batches), count):
        yield from results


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
    compute = partial(_frames, source, recordings, {"": extractor})
    _, batches = _own_batches(source, recordings, lambda own: source.read(own, True), compute, device, world)
    for numbers, found in batches:
        for index in numbers:
            pieces = [found[index][""]] if index in found else extractor.stream(recordings[index])
            yield index, map(require_finite, pieces)


def extract(
    source: Source,
    recordings: Sequence[Recording],
    extractors: Mapping[str, Extractor],
    reduce: Callable[[str, int, Tensor], T],
    device: torch.device,
    world: World = ALONE,
) -> Iterator[tuple[int, dict[str, T]]]:
    """Do as `over_batches`, where a result is `reduce(name, number, frames)` for each extractor."""

    def reduced(inputs: dict[int, np.ndarray]) -> Iterator[dict[str, T]]:
        for index, features in zip(inputs, _frames(source, recordings, extractors, inputs), strict=True):
            yield {name: reduce(name, index, frames) for name, frames in features.items()}

    return over_batches(source, recordings, source.read, reduced, device, world)


def _frames(
    source: Source,
    recordings: Sequence[Recording],
    extractors: Mapping[str, Extractor],
    inputs: dict[int, np.ndarray],
) -> Iterator[dict[str, Tensor]]:
    batch = source.collate(list(inputs.values()))
    features = {name: extractor.compute(*batch) for name, extractor in extractors.items()}
    for row, index in enumerate(inputs):
        yield {name: x[row, : source.frames(recordings[index])] for name, x in features.items()}


def _own_batches(
    source: Source,
    recordings: Sequence[Recording],
    read: Reader[Content],
    compute: Callable[[dict[int, Content]], Iterable[T]],
    device: torch.device,
    world: World,
) -> tuple[int, Iterable[tuple[list[int], dict[int, T]]]]:
    """Give the number of batches on all ranks, and for each of this rank's, its recordings and results."""
    batches = list(source.batches(recordings, device))

    def contents(number: int) -> dict[int, Content | None]:
        return dict(zip(batches[number], read([recordings[i] for i in batches[number]]), strict=True))

    def results(batch: dict[int, Content | None]) -> tuple[list[int], dict[int, T]]:
        present = {index: content for index, content in batch.items() if content is not None}
        return list(batch), dict(zip(present, compute(present), strict=True)) if present else {}

    own = world.own(len(batches))
    return len(batches), track(map(results, prefetch(contents, own)), "Computing features", len(own))
