"""--cache off: read each window from its file, by seeking. Only an index of the files is kept."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import soundfile
from filelock import FileLock

from cpc.data.cache_files import cache_folder, cache_name, require_mostly_good, worker_count
from cpc.data.samples import Samples
from cpc.modalities.audio.cache import Entry
from cpc.modalities.audio.survey import file_digest
from cpc.runtime.console import FROM_ANY_RANK, track
from encoders.errors import InputError
from encoders.io.audio import BLOCK_SAMPLES, Converter, open_audio, open_seekable, states_length
from encoders.io.files import write_json

log = logging.getLogger(__name__)

LAYOUT_VERSION = 1
# Samples at the lower rate, on each side of a window, that the resampler's filter needs.
RESAMPLING_MARGIN = 256
# The start, the middle and the end of each file are tried when it is indexed.
TRIAL_SAMPLES = 1 << 14
# Seeking in these lands on the exact sample, and needs no earlier ones. Lossy formats do neither reliably.
EXACT_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")


class SeekingReader(Samples):
    """Reads like an AudioCache. A damaged stretch shows late: it is read as silence, unless `strict`."""

    decodes = True

    def __init__(
        self,
        paths: Sequence[Path],
        rate: int,
        channels: int,
        folder: Path | None = None,
        strict: bool = False,
    ) -> None:
        self.paths, self.rate, self.channels = list(paths), rate, channels
        stem = cache_folder(folder) / cache_name(["seeking", LAYOUT_VERSION, rate, channels], paths)
        with FileLock(stem.with_suffix(".lock")):
            self.entries = self._index(stem.with_suffix(".json"))
        self.lengths = [entry.length for entry in self.entries]
        self.digests = [entry.digest for entry in self.entries]
        self._strict = strict
        self.problems = {}

    def read(self, source: int, start: int, count: int) -> np.ndarray:
        """Decode float32 (count, channels)."""
        try:
            return self._read(self.paths[source], self.entries[source].source_rate, start, count)[0]
        except InputError as error:
            if self._strict:
                raise InputError(
                    f"{self.paths[source]}: {error.with_flags}. Remove it, or use the cache, which skips it."
                ) from None
            self.add_problems({source: f"{self.paths[source]}: {error.with_flags}"})
            return np.zeros((count, self.channels), np.float32)

    def add_problems(self, problems: dict[int, str]) -> None:
        for source, problem in problems.items():
            if source not in self.problems:
                self.problems[source] = problem
                log.warning("Reading part of a file as silence. %s.", problem, extra=FROM_ANY_RANK)
        if len(self.problems) > 1:  # The only file of a corpus may be hours long, and mostly sound.
            require_mostly_good(list(self.problems.copy().values()), len(self.paths))

    def blocks(self, source: int, start: int, count: int) -> Iterator[np.ndarray]:
        """Decode a long stretch in one pass from the file's start, which any format allows."""
        position, stop = 0, start + count
        with open_audio(self.paths[source]) as (source_rate, blocks):
            for block in Converter(source_rate, self.rate, self.channels).convert(blocks):
                yield block[max(0, start - position) : stop - position]
                if (position := position + len(block)) >= stop:
                    return
        raise InputError("the file is shorter than its header says")

    def _read(self, path: Path, source_rate: int, start: int, count: int) -> tuple[np.ndarray, Converter]:
        # Both rates have a sample at each multiple of a period, so decoding can start at any of them.
        common = math.gcd(source_rate, self.rate)
        period, source_period = self.rate // common, source_rate // common
        margin = (
            0 if source_rate == self.rate else math.ceil(RESAMPLING_MARGIN * max(1, self.rate / source_rate))
        )
        first, last = max(0, start - margin) // period, -(-(start + count + margin) // period)
        converter = Converter(source_rate, self.rate, self.channels)
        decoded = _decode(path, first * source_period, last * source_period)
        samples = np.concatenate(list(converter.convert(decoded)))[start - first * period :][:count]
        if len(samples) < count:
            raise InputError("the file is shorter than its header says")
        return samples, converter

    def _index(self, path: Path) -> list[Entry]:
        with suppress(OSError, ValueError, TypeError):
            return [Entry(**entry) for entry in json.loads(path.read_bytes())]
        with ThreadPoolExecutor(worker_count()) as pool:
            entries = list(track(pool.map(self._describe, self.paths), "Indexing", len(self.paths)))
        write_json(path, [asdict(entry) for entry in entries])
        return entries

    def _describe(self, path: Path) -> Entry:
        try:
            source_rate, frames, seeks = _measure(path)
            Converter(source_rate, self.rate, self.channels)
            if (length := int(frames * self.rate / source_rate + 0.5)) == 0:
                return Entry(problem="it holds no samples")
            count = min(length, TRIAL_SAMPLES)
            starts = {0, (length - count) // 2, length - count} if seeks else {0}
            lost = [self._read(path, source_rate, start, count)[1].discarded_energy for start in starts]
        except InputError as error:
            return Entry(problem=error.with_flags)
        return Entry(0, length, 1.0, source_rate, sum(lost) / len(lost), file_digest(path))


def _seeks_exactly(file: soundfile.SoundFile | None) -> bool:
    return (
        file is not None
        and file.seekable()
        and states_length(file)
        and file.subtype.startswith(EXACT_SUBTYPES)
    )


def _measure(path: Path) -> tuple[int, int, bool]:
    """A file's rate, its length in samples, and whether it can be read by seeking."""
    with open_seekable(path) as file:
        if file is not None and _seeks_exactly(file):
            return file.samplerate, file.frames, True
    with open_audio(path) as (rate, blocks):
        return rate, sum(len(block) for block in blocks), False


def _decode(path: Path, start: int, stop: int) -> list[np.ndarray]:
    """The file's own samples from `start` to `stop`, or to its end."""
    with open_seekable(path) as file:
        if file is not None and _seeks_exactly(file):
            try:
                file.seek(min(start, file.frames))
                return list(
                    file.blocks(
                        BLOCK_SAMPLES, frames=min(stop, file.frames) - start, dtype="float32", always_2d=True
                    )
                )
            except soundfile.SoundFileError as error:
                raise InputError(f"the file is damaged ({error})") from error
    kept, position = [], 0
    with open_audio(path) as (_, blocks):
        for block in blocks:
            if position + len(block) > start:
                kept.append(block[max(0, start - position) : stop - position])
            if (position := position + len(block)) >= stop:
                break
    return kept
