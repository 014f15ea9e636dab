"""Decode every file once, into one memory-mapped file outside the data folder.

Samples are stored as 16-bit integers times a power of two per file. That is exact for 16-bit sources,
keeps quiet and over-range float files intact, and takes half the space of float32.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from cpc.data.cache_files import (
    built_once,
    cache_folder,
    cache_name,
    require_mostly_good,
    require_space,
    worker_count,
)
from cpc.data.resident import Flat
from cpc.data.samples import Samples
from cpc.modalities.audio.survey import decoded_samples, file_digest
from cpc.runtime.console import track
from encoders.errors import InputError
from encoders.io.audio import BLOCK_SAMPLES, Converter, open_audio

LAYOUT_VERSION = 2
SPOOL_BYTES = 1 << 24


@dataclass
class Entry:
    """Says what became of one file."""

    offset: int = 0
    length: int = 0
    scale: float = 1.0
    source_rate: int = 0
    discarded_energy: float = 0.0
    digest: str = ""
    problem: str | None = None


class AudioCache(Samples):
    """Holds the samples of `paths` at one rate and channel count. A file that changes gets a new cache."""

    def __init__(self, paths: Sequence[Path], rate: int, channels: int, folder: Path | None = None) -> None:
        self.paths, self.rate, self.channels = list(paths), rate, channels
        self._folder = cache_folder(folder)
        samples = self._folder / f"{cache_name([LAYOUT_VERSION, rate, channels], paths)}.int16"
        index = built_once(samples, self._build, lambda rows: 2 * channels * sum(r["length"] for r in rows))
        self.entries = [Entry(**row) for row in index]
        self.lengths = [entry.length for entry in self.entries]
        self.digests = [entry.digest for entry in self.entries]
        self._samples = np.asarray(np.memmap(samples, np.int16, "r")).reshape(-1, channels)

    def read(self, source: int, start: int, count: int) -> np.ndarray:
        """Read float32 (count, channels)."""
        entry = self.entries[source]
        return self._samples[entry.offset + start : entry.offset + start + count] * np.float32(entry.scale)

    def flat(self) -> Flat:
        starts = np.array([entry.offset for entry in self.entries]) * self.channels
        return Flat([self._samples.reshape(-1)], starts, np.array([entry.scale for entry in self.entries]))

    def _build(self, output: IO[bytes]) -> list[dict[str, Any]]:
        total, longest = decoded_samples(self.paths, self.rate)
        # The longest file also waits in a spool, as float32.
        require_space(
            self._folder, (2 * total + 4 * longest) * self.channels, "The cache", ", or give --cache off"
        )
        entries, problems = [], []
        decoded = track(self._decode_all(), "Decoding", len(self.paths))
        for path, (entry, spool) in zip(self.paths, decoded, strict=True):
            with spool:
                if entry.problem is None:
                    entry.offset = output.tell() // (2 * self.channels)
                    _quantise(spool, entry.scale, output)
                else:
                    problems.append(f"{path}: {entry.problem}")
            entries.append(asdict(entry))
            require_mostly_good(problems, len(self.paths))
        return entries

    def _decode_all(self) -> Iterator[tuple[Entry, IO[bytes]]]:
        workers = worker_count()
        with ThreadPoolExecutor(workers) as pool:
            # A few files at a time, so that decoders cannot run far ahead of the disk.
            for first in range(0, len(self.paths), 4 * workers):
                yield from pool.map(self._decode, self.paths[first : first + 4 * workers])

    def _decode(self, path: Path) -> tuple[Entry, IO[bytes]]:
        """The scale depends on the peak, so the floats wait in a spool, on disk if the file is long."""
        spool = SpooledTemporaryFile(SPOOL_BYTES, dir=str(self._folder))  # noqa: SIM115
        length, least_scale = 0, 1e-30
        try:
            with open_audio(path) as (source_rate, blocks):
                converter = Converter(source_rate, self.rate, self.channels)
                for block in converter.convert(blocks):
                    spool.write(block.tobytes())
                    length += len(block)
                    high, low = float(block.max(initial=0)), float(block.min(initial=0))
                    least_scale = max(least_scale, high / 32767, low / -32768)
        except InputError as error:
            return Entry(problem=error.with_flags), spool
        if length == 0:
            return Entry(problem="it holds no samples"), spool
        scale = 2.0 ** math.ceil(math.log2(least_scale))
        return Entry(0, length, scale, source_rate, converter.discarded_energy, file_digest(path)), spool


def _quantise(spool: IO[bytes], scale: float, output: IO[bytes]) -> None:
    spool.seek(0)
    while block := spool.read(4 * BLOCK_SAMPLES):
        output.write(np.rint(np.frombuffer(block, np.float32) / scale).astype(np.int16).tobytes())
