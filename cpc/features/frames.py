"""Each item's frames, in bounded memory however long it is."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from cpc.data.corpus import Recording
from cpc.data.windows import prefetch
from cpc.features.source import Source
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import require_finite
from cpc.runtime.console import track
from cpc.runtime.world import ALONE, World
from encoders.errors import InputError
from encoders.kinds import Layer


class Unreadable(InputError):
    pass


def frames_of(
    source: Source,
    recordings: Sequence[Recording],
    layer: Layer,
    pool: str,
    device: torch.device,
    world: World = ALONE,
) -> Iterator[tuple[int, Iterator[Tensor]]]:
    """This rank's share of the recordings: the number of each, and its (frames, dim) in pieces.

    The pieces of a damaged file raise `Unreadable`. `pool` applies to images, which it makes one frame.
    """
    extractor, batches = (
        source.extractor("model", layer, pool, device),
        list(source.batches(recordings, device)),
    )

    def load(number: int) -> list[np.ndarray | Iterator[Tensor]]:
        batch = [recordings[index] for index in batches[number]]
        if not isinstance(source, SequenceSource):
            images = zip(batch, source.read(batch), strict=True)
            return [_failing(f"{r.item.name}: it cannot be read") if x is None else x for r, x in images]
        return [_read_or_stream(source, recording, layer) for recording in batch]

    own = world.own(len(batches))
    for number, loaded in track(zip(own, prefetch(load, own), strict=True), "Computing features", len(own)):
        signals = [each for each in loaded if isinstance(each, np.ndarray)]
        rows = iter(extractor.compute(*source.collate(signals)) if signals else ())
        for index, each in zip(batches[number], loaded, strict=True):
            pieces = (
                iter([next(rows)[: source.frames(recordings[index])]])
                if isinstance(each, np.ndarray)
                else each
            )
            yield index, map(require_finite, pieces)


def _read_or_stream(
    source: SequenceSource, recording: Recording, layer: Layer
) -> np.ndarray | Iterator[Tensor]:
    def streamed() -> Iterator[Tensor]:
        try:
            yield from source.model.pieces(source.corpus.blocks(recording), layer)
        except InputError as error:
            raise Unreadable(f"{recording.item.name}: {error}") from None

    try:
        return streamed() if recording.length > source.batch_samples else source.corpus.read(recording)
    except InputError:
        return streamed()  # Which names the damage, where it is the caller's to handle.


def _failing(problem: str) -> Iterator[Tensor]:
    raise Unreadable(problem)
    yield
