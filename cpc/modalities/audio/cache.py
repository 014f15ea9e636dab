"""Decode every file once, into one memory-mapped file outside the data folder.

Samples are stored as 16-bit integers times a power of two per file. That is exact for 16-bit sources,
keeps quiet and over-range float files intact, and takes half the space of float32.
"""

import math
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

import numpy as np

from cpc.data.cache import Cached, Made, Recipe, cached
from cpc.data.cache_files import cache_folder, require_space
from cpc.data.resident import Flat
from cpc.data.samples import Samples
from cpc.modalities.audio.survey import decoded_samples, file_digest
from encoders.errors import InputError
from encoders.io.audio import BLOCK_SAMPLES, Converter
from encoders.io.audio_files import decode
from encoders.io.files import File, naming_failures

LAYOUT_VERSION = 3
SPOOL_BYTES = 1 << 24


class Entry(NamedTuple):
    """Says what became of one file."""

    length: int
    digest: str
    source_rate: int
    discarded_energy: float
    cancels: bool
    is_silent: bool
    scale: float = 1.0
    seeks: bool = False


_STORED = {int: "i8", float: "f8", bool: "?", str: "S16"}
ENTRY = np.dtype([(name, _STORED[kind]) for name, kind in Entry.__annotations__.items()])


class AudioFiles(Samples):
    """Reads audio files at one rate and channel count. `entries` has the fields of an `Entry` for each."""

    def __init__(self, files: Sequence[File], rate: int, channels: int, folder: Path | None = None) -> None:
        self.files, self.rate, self.channels, self._folder = files, rate, channels, cache_folder(folder)
        self._cached: Cached = cached(self._recipe(), files, self._folder)
        self.entries, self.skipped, self.stamps = (
            self._cached.facts,
            self._cached.problems,
            self._cached.stamps,
        )
        self.lengths = array("q", self.entries["length"].tobytes())

    def digest(self, source: int) -> str:
        return str(self.entries["digest"][source].decode())

    def _recipe(self) -> Recipe:
        raise NotImplementedError

    def _by_number(self, make: Callable[[File], Made]) -> Callable[[int], Made]:
        def naming_the_file(number: int) -> Made:
            try:
                return make(self.files[number])
            except InputError as error:
                raise InputError(f"{os.fspath(self.files[number])}: {error.with_flags}") from None

        return naming_the_file


class AudioCache(AudioFiles):
    """Holds the files' samples."""

    def read(self, source: int, start: int, count: int) -> np.ndarray:
        """Read float32 (count, channels)."""
        samples = self._cached.bytes_of(source).view(np.int16).reshape(-1, self.channels)
        return samples[start : start + count] * np.float32(self.entries["scale"][source])

    def flat(self) -> Flat:
        pieces, starts = self._cached.packed()
        return Flat([piece.view(np.int16) for piece in pieces], starts // 2, self.entries["scale"].copy())

    def _recipe(self) -> Recipe:
        settings: list[object] = [LAYOUT_VERSION, self.rate, self.channels]
        make = self._by_number(self._decode)
        return Recipe(
            "audio",
            f"audio at {self.rate:,} Hz",
            settings,
            ENTRY,
            make,
            self._require_room,
            keeps_problems=True,
        )

    def _require_room(self, numbers: list[int], folder: Path) -> None:
        total, longest = decoded_samples([self.files[number] for number in numbers], self.rate)
        # The longest file also waits in a spool, as float32.
        require_space(folder, (2 * total + 4 * longest) * self.channels, "The cache", ", or give --cache off")

    def _decode(self, file: File) -> Made:
        """The scale depends on the peak, so the floats wait in a spool, on disk if the file is long."""
        converter, length, least_scale = Converter(self.rate, self.channels), 0, 1e-30
        with naming_failures(self._folder), ExitStack() as on_failure:
            spool = on_failure.enter_context(SpooledTemporaryFile(SPOOL_BYTES, dir=str(self._folder)))
            for block in converter.convert(decode(file)):
                spool.write(block.tobytes())
                length += len(block)
                high, low = float(block.max(initial=0)), float(block.min(initial=0))
                least_scale = max(least_scale, high / 32767, low / -32768)
            scale = 2.0 ** math.ceil(math.log2(least_scale))
            entry = entry_of(file, length, converter)._replace(scale=scale)
            on_failure.pop_all()
        return entry, _quantised(spool, scale)


def entry_of(file: File, length: int, converter: Converter) -> Entry:
    """Describe a file that has gone through this converter, or refuse it if it is empty."""
    if length == 0:
        raise InputError("it holds no samples")
    heard = (converter.discarded_energy, converter.cancels, converter.is_silent)
    return Entry(length, file_digest(file), int(converter.source_rate), *heard)


def _quantised(spool: IO[bytes], scale: float) -> Iterator[bytes]:
    with spool:
        spool.seek(0)
        while block := spool.read(4 * BLOCK_SAMPLES):
            yield np.rint(np.frombuffer(block, np.float32) / scale).astype(np.int16).tobytes()
