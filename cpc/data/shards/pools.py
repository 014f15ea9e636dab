"""Training on shards that cannot seek: for a while, batches are drawn from a pool of them in memory.

The pool of an update follows from the seed and its number, as every draw does. So a run resumes exactly, and
does not depend on the number of workers or ranks.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from cpc.data.recordings import Recordings
from cpc.data.sampler import Cutter, HostBatch, Sampler
from cpc.data.shards.members import KEPT_BYTES, READER, streamed
from cpc.runtime.randomness import Purpose, generator
from encoders.errors import InputError

POOL_BYTES, MAX_STREAM_BYTES = 1 << 28, 1 << 31
# Files that can be read at any time join the pools in runs of this many.
LOOSE_FILES = 1024

Subset = Callable[[np.ndarray | None], Sampler]
"""Makes the sampler of the recordings with these numbers, or of all."""


def pooled(recordings: Recordings, subset: Subset, seed: int, batch_size: int) -> Sampler:
    """Make a sampler that reads the files themselves. It needs pools only for streams that exceed one."""
    if not any(map(streamed, recordings.items.files)):
        return subset(None)
    numbers, sizes = dict[object, list[int]](), dict[object, int]()
    for number, recording in enumerate(recordings):
        member = streamed(recording.item.file)
        key = (member.container, member.stream) if member else number // LOOSE_FILES
        numbers.setdefault(key, []).append(number)
        sizes[key] = max(sizes.get(key, 0), member.bytes_so_far if member else 0)
    # The sizes are estimates, and a block is read to its end.
    totals = 1.5 * np.array(list(sizes.values()))
    if totals.max() > 1.5 * MAX_STREAM_BYTES:
        raise InputError(
            f"{recordings[list(numbers.values())[totals.argmax()][0]].item.path.parent} has a row group or a "
            "compressed stream of over 2 GiB, the limit without a cache. Give --cache on."
        )
    count = min(len(totals), math.ceil(totals.sum() / POOL_BYTES))
    READER.room = max(READER.room, KEPT_BYTES + int(np.sort(totals)[-math.ceil(len(totals) / count) :].sum()))
    if count == 1:
        return subset(None)
    return PooledSampler([np.array(own) for own in numbers.values()], count, subset, seed, batch_size)


class PooledSampler:
    """Each epoch deals the streams into `count` pools, and each pool serves its share of the updates."""

    reads_own_rows = True

    def __init__(
        self, streams: list[np.ndarray], count: int, subset: Subset, seed: int, batch_size: int
    ) -> None:
        self._streams, self._count, self._seed, self._all = streams, count, seed, subset(None)
        self._updates = max(count, math.ceil(self._all.epoch / batch_size))
        self._pools = lru_cache(1)(self._deal)
        self._sampler = lru_cache(1)(lambda epoch, pool: subset(self._pools(epoch)[0][pool]))

    def at(self, step: int) -> Sampler:
        """Give the sampler of an update."""
        epoch, update = divmod(step, self._updates)
        ends = self._pools(epoch)[1]
        return self._sampler(epoch, int(ends.searchsorted((update + 0.5) / self._updates * ends[-1])))

    def _deal(self, epoch: int) -> tuple[list[np.ndarray], np.ndarray]:
        order = generator(self._seed, Purpose.POOLS, epoch).permutation(len(self._streams))
        dealt = np.array_split(order, self._count)
        pools = [np.sort(np.concatenate([self._streams[index] for index in own])) for own in dealt]
        return pools, np.cumsum(list(map(len, pools)))

    @property
    def problems(self) -> dict[int, str]:
        return self._all.problems

    @property
    def epoch(self) -> float:
        return self._all.epoch

    def add_problems(self, problems: dict[int, str]) -> None:
        self._all.add_problems(problems)

    def pieces(self) -> list[np.ndarray]:
        return []

    def draw(
        self,
        rng: np.random.Generator,
        size: int,
        per_group: int = 1,
        rows: Sequence[int] | None = None,
        cutter: Cutter = "host",
    ) -> HostBatch:
        """Draw from the first pool, for calibration."""
        return self.at(0).draw(rng, size, per_group, rows, cutter)

    def spread(self, rng: np.random.Generator, size: int) -> HostBatch:
        """Draw from the first pool, for validation."""
        return self.at(0).spread(rng, size)
