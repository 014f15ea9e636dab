"""The files within a shard, and the reading of shards that cannot seek."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cpc.data.compact import spread
from encoders.errors import InputError
from encoders.io.files import File, Packed

BLOCK_BYTES, KEPT_BYTES, MAX_MEMBER_BYTES = 1 << 23, 1 << 25, 1 << 31
SURVEYED_STREAMS = 32


class Listed(NamedTuple):
    """This is one row of a shard's index."""

    name: str
    place: int
    """Its offset in a shard that can seek, and else its number within its block."""
    size: int
    stream: int
    """A stream can only be read from its start: it is a row group, or a compressed file. -1 is none."""
    block: int
    columns: dict[str, str]


class Shard:
    """Reads the members of one file. A subclass lists them, and may have to read them as streams."""

    def __init__(self, path: str) -> None:
        self.path = path

    def index(self) -> Iterator[Listed]:
        """Yield the members of the kind that is wanted, in their order."""
        raise NotImplementedError

    def blocks(self, stream: int) -> Iterator[list[bytes]]:
        """Yield a stream's members, in the blocks that the index names."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True, eq=False)
class Member(Packed):
    """This is a file within a shard. See `Listed`."""

    shard: Shard
    name: str
    place: int
    size: int
    stream: int
    block: int

    def __fspath__(self) -> str:
        return f"{self.shard.path}{os.sep}{self.name}"

    @property
    def container(self) -> str:
        return self.shard.path

    @property
    def position(self) -> tuple[int, ...]:
        return self.stream, self.block, self.place

    @property
    def bytes_so_far(self) -> int:
        """About so much of its stream must be read to reach its end, whichever split the others are in."""
        return self.block * BLOCK_BYTES + min(self.place * self.size, BLOCK_BYTES) + self.size

    def read_bytes(self) -> bytes:
        if self.size > MAX_MEMBER_BYTES:
            raise InputError("it is larger than 2 GiB, the limit for a file in a shard; unpack it")
        if self.stream >= 0:
            return READER.block(self.shard, self.stream, self.block)[self.place]
        with open(self.shard.path, "rb") as file:  # noqa: PTH123
            file.seek(self.place)
            return file.read(self.size)


def streamed(file: File) -> Member | None:
    """Give the file as a member of a stream, or None if it can be read at any time."""
    return file if isinstance(file, Member) and file.stream >= 0 else None


def surveyed(count: int, file: Callable[[int], File], most: int) -> Sequence[int]:
    """Pick at most `most` of some files for a survey. Of streams, only the starts of a few are cheap."""
    if not count or not streamed(file(0)):
        return spread(range(count), most)
    starts = dict[tuple[str, int], list[int]]()
    for number in range(count):
        if (member := streamed(file(number))) and member.block == 0:
            starts.setdefault((member.container, member.stream), []).append(number)
    chosen = [number for own in spread(list(starts.values()), SURVEYED_STREAMS) for number in own]
    return spread(chosen or [0], most)


class _BlockReader:
    """Keeps the blocks that were read last, and its place in one stream. A process has one."""

    def __init__(self) -> None:
        self.start_afresh()
        self.room = KEPT_BYTES

    def start_afresh(self) -> None:
        self._lock, self._kept, self._bytes = threading.Lock(), OrderedDict[object, list[bytes]](), 0
        self._cursor: tuple[Shard, int, int, Iterator[list[bytes]]] | None = None

    def block(self, shard: Shard, stream: int, number: int) -> list[bytes]:
        with self._lock:
            if (key := (shard, stream, number)) not in self._kept:
                self._read_up_to(shard, stream, number)
            self._kept.move_to_end(key)
            return self._kept[key]

    def _read_up_to(self, shard: Shard, stream: int, last: int) -> None:
        cursor, self._cursor = self._cursor, None  # One that fails is not used again.
        if cursor is None or cursor[:2] != (shard, stream) or cursor[2] > last:
            cursor = shard, stream, 0, shard.blocks(stream)
        for number in range(cursor[2], last + 1):
            if (block := next(cursor[3], None)) is None:
                raise InputError("its shard has changed since it was listed")
            self._bytes += sum(map(len, block)) - sum(map(len, self._kept.pop((shard, stream, number), ())))
            self._kept[shard, stream, number] = block
            while self._bytes > self.room and len(self._kept) > 1:
                self._bytes -= sum(map(len, self._kept.popitem(last=False)[1]))
        self._cursor = shard, stream, last + 1, cursor[3]


READER = _BlockReader()
if hasattr(os, "register_at_fork"):  # A worker must share neither the lock nor the place in a file.
    os.register_at_fork(after_in_child=READER.start_afresh)
