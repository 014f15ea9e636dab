"""--cache off: read each window from its file. Only an index of the files is kept."""

import logging
import math
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cpc.data.cache import Made, Recipe
from cpc.data.problems import require_mostly_good
from cpc.data.shards.members import streamed
from cpc.modalities.audio.cache import ENTRY, AudioFiles, entry_of
from cpc.runtime.console import FROM_ANY_RANK
from encoders.errors import InputError
from encoders.io.audio import BLOCK_SAMPLES, Converter, require_rate
from encoders.io.audio_files import decode, read_stretch, seekable_format
from encoders.io.files import File

log = logging.getLogger(__name__)

LAYOUT_VERSION = 2
# Samples at the lower rate, on each side of a window, that the resampler's filter needs.
RESAMPLING_MARGIN = 256
# The start, the middle and the end of each file are tried when it is indexed.
TRIAL_SAMPLES = 1 << 14
# In a file that cannot seek, reads that start within one stretch of this length may come in any order.
STRETCH_SAMPLES = 1 << 22
_TOO_SHORT = "the file is shorter than its header says"


class SeekingReader(AudioFiles):
    """Reads like an AudioCache. A damaged stretch shows late: it is read as silence, unless `strict`."""

    decodes = True

    def __init__(
        self,
        files: Sequence[File],
        rate: int,
        channels: int,
        folder: Path | None = None,
        strict: bool = False,
    ) -> None:
        super().__init__(files, rate, channels, folder)
        self._strict, self.problems = strict, {}
        self._of_thread = threading.local()

    def read(self, source: int, start: int, count: int) -> np.ndarray:
        """Decode float32 (count, channels)."""
        try:
            return self._read(source, start, count)
        except InputError as error:
            problem = f"{os.fspath(self.files[source])}: {error.with_flags}"
            if self._strict:
                raise InputError(f"{problem}. Remove it, or use the cache, which skips it.") from None
            self.add_problems({source: problem})
            return np.zeros((count, self.channels), np.float32)

    def add_problems(self, problems: dict[int, str]) -> None:
        for source, problem in problems.items():
            if source not in self.problems:
                self.problems[source] = problem
                log.warning("Reading part of a file as silence. %s.", problem, extra=FROM_ANY_RANK)
        if len(self.problems) > 1:  # The only file of a corpus may be hours long, and mostly sound.
            require_mostly_good(list(self.problems.copy().values()), len(self.files))

    def neighbourhood(self, source: int, start: int, count: int) -> tuple[str, int, int]:
        if member := streamed(self.files[source]):
            return member.container, member.stream, member.block
        if self.entries["seeks"][source] or count == self.lengths[source]:
            return super().neighbourhood(source, start, count)
        return "", source + 1, start // STRETCH_SAMPLES

    def blocks(self, source: int, start: int, count: int) -> Iterator[np.ndarray]:
        """Decode a long stretch in pieces. Damage is the caller's to handle."""
        for offset in range(0, count, BLOCK_SAMPLES):
            yield self._read(source, start + offset, min(BLOCK_SAMPLES, count - offset))

    def _read(self, source: int, start: int, count: int) -> np.ndarray:
        file, entry = self.files[source], self.entries[source]
        if entry["seeks"]:
            return self._seek(file, int(entry["source_rate"]), start, count)[0]
        # It is taken out while it reads, so that one that has failed is not used again.
        cursor = vars(self._of_thread).pop("cursors", {}).get(source)
        if cursor is None or cursor.first > start:
            cursor = _Cursor(Converter(self.rate, self.channels).convert(decode(file)))
        samples, self._of_thread.cursors = cursor.read(start, count), {source: cursor}
        return samples

    def _seek(self, file: File, source_rate: int, start: int, count: int) -> tuple[np.ndarray, Converter]:
        # Both rates have a sample at each multiple of a period, so decoding can start at any of them.
        common = math.gcd(source_rate, self.rate)
        period, source_period = self.rate // common, source_rate // common
        margin = (
            0 if source_rate == self.rate else math.ceil(RESAMPLING_MARGIN * max(1, self.rate / source_rate))
        )
        first, last = max(0, start - margin) // period, -(-(start + count + margin) // period)
        converter = Converter(self.rate, self.channels, mends_polarity=False)
        decoded = read_stretch(file, first * source_period, last * source_period)
        samples = np.concatenate(list(converter.convert(decoded)))[start - first * period :][:count]
        if len(samples) < count:
            raise InputError(_TOO_SHORT)
        return samples, converter

    def _recipe(self) -> Recipe:
        settings: list[object] = [LAYOUT_VERSION, self.rate, self.channels]
        return Recipe(
            "lengths",
            "lengths of audio",
            settings,
            ENTRY,
            self._by_number(self._describe),
            keeps_problems=True,
        )

    def _describe(self, file: File) -> Made:
        if (known := seekable_format(file)) and (length := self._length(*known)):
            count = min(length, TRIAL_SAMPLES)
            starts = {0, (length - count) // 2, length - count}
            tried = [self._seek(file, known[0], start, count)[1] for start in starts]
            # Inverted channels are mended from the file's start on, so such a file is read from there.
            if not any(each.cancels for each in tried):
                heard = next((each for each in tried if not each.is_silent), None)
                if heard is not None:
                    lost = sum(each.discarded_energy for each in tried) / len(tried)
                    return entry_of(file, length, heard)._replace(discarded_energy=lost, seeks=True), ()
        converter = Converter(self.rate, self.channels)
        entry = entry_of(file, sum(map(len, converter.convert(decode(file)))), converter)
        return entry._replace(seeks=bool(known) and not converter.has_mended), ()

    def _length(self, source_rate: int, samples: int) -> int:
        require_rate(source_rate)
        return int(samples * self.rate / source_rate + 0.5)


class _Cursor:
    """Goes through a file once, and keeps the stretch that it has come to."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks, self._kept, self.first, self._stop = blocks, deque[np.ndarray](), 0, 0

    def read(self, start: int, count: int) -> np.ndarray:
        needed = start - start % STRETCH_SAMPLES
        while True:
            while self._kept and self.first + len(self._kept[0]) <= needed:
                self.first += len(self._kept.popleft())
            if self._stop >= start + count:
                break
            if (block := next(self._blocks, None)) is None:
                raise InputError(_TOO_SHORT)
            self._kept.append(block)
            self._stop += len(block)
        pieces, position = [], self.first
        for block in self._kept:
            pieces.append(block[max(0, start - position) : max(0, start + count - position)])
            position += len(block)
        return np.concatenate(pieces)
