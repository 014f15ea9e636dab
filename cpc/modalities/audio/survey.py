"""What can be learned about audio files without decoding them all."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from cpc.data.problems import require_mostly_good
from cpc.data.shards.members import surveyed
from encoders.errors import InputError
from encoders.io.audio import Sound
from encoders.io.audio_files import decode, stated_format
from encoders.io.files import File, open_binary, read_at, storage_of

SURVEYED_FILES, HEARD_FILES = 500, 128
DIGEST_BLOCKS, DIGEST_BLOCK_BYTES = 64, 1 << 14


def native_rate(files: Sequence[File]) -> int:
    """Find the highest sample rate that a tenth of the files reach, judged on a spread of them."""
    rates: Counter[int] = Counter()
    problems = []
    for file in (tried := _surveyed(files, SURVEYED_FILES)):
        try:
            rates[stated_format(file)[0]] += 1
        except InputError as error:
            problems.append(f"{os.fspath(file)}: {error.with_flags}")
    if not rates:
        require_mostly_good(problems, len(tried))
    return sorted(rates.elements(), reverse=True)[(rates.total() - 1) // 10]


def excerpts(files: Sequence[File]) -> Iterator[Sound]:
    """Yield the rate and the first samples of a spread of files. Damage is left for decoding to report."""
    for file in _surveyed(files, HEARD_FILES):
        with suppress(InputError):
            yield from islice(decode(file, scans=False), 1)


def decoded_samples(files: Sequence[File], rate: int) -> tuple[float, float]:
    """Estimate how many samples all files and the longest hold, from their sizes and some headers."""
    seconds, surveyed_bytes, total_bytes = [0.0], 1, 0
    for stored in {storage_of(file)[0] for file in files}:
        with suppress(OSError):
            total_bytes += os.stat(stored).st_size  # noqa: PTH116
    for file in _surveyed(files, SURVEYED_FILES):
        with suppress(InputError), open_binary(file) as (_, size):
            seconds.append(stated_format(file)[1])
            surveyed_bytes += size
    return rate * sum(seconds) * total_bytes / surveyed_bytes, rate * max(seconds)


def file_digest(file: File) -> str:
    """Digest a file's size and content. Past 1 MiB it reads evenly spaced blocks, not terabytes."""
    with open_binary(file) as (stream, size):
        digest = hashlib.sha256(str(size).encode())
        for start in range(0, size, max(DIGEST_BLOCK_BYTES, size // DIGEST_BLOCKS)):
            digest.update(read_at(stream, start, DIGEST_BLOCK_BYTES))
    return digest.hexdigest()[:16]


def _surveyed(files: Sequence[File], most: int) -> list[File]:
    return [files[number] for number in surveyed(len(files), files.__getitem__, most)]
