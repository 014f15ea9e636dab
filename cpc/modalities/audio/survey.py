"""What can be learned about audio files without decoding them all."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from cpc.data.cache_files import require_mostly_good, spread
from encoders.errors import InputError
from encoders.io.audio import open_audio, stated_seconds

SURVEYED_FILES, HEARD_FILES = 500, 128
DIGEST_BLOCKS, DIGEST_BLOCK_BYTES = 64, 1 << 14


def native_rate(paths: Sequence[Path]) -> int:
    """Find the highest sample rate that a tenth of the files reach, judged on a spread of them."""
    rates: Counter[int] = Counter()
    problems = []
    for path in (surveyed := spread(paths, SURVEYED_FILES)):
        try:
            with open_audio(path) as (rate, _):
                rates[rate] += 1
        except InputError as error:
            problems.append(f"{path}: {error.with_flags}")
    if not rates:
        require_mostly_good(problems, len(surveyed))
    return sorted(rates.elements(), reverse=True)[(rates.total() - 1) // 10]


def excerpts(paths: Sequence[Path]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the rate and the first samples of a spread of files. Damage is left for decoding to report."""
    for path in spread(paths, HEARD_FILES):
        with suppress(InputError), open_audio(path) as (rate, blocks):
            yield from ((rate, block) for block in islice(blocks, 1))


def decoded_samples(paths: Sequence[Path], rate: int) -> tuple[float, float]:
    """Estimate how many samples all files and the longest hold, from their sizes and some headers."""
    sizes, seconds, surveyed_bytes = {}, [0.0], 1
    for path in paths:
        with suppress(OSError):
            sizes[path] = path.stat().st_size
    for path in spread(list(sizes), SURVEYED_FILES):
        with suppress(InputError):
            seconds.append(stated_seconds(path))
            surveyed_bytes += sizes[path]
    return rate * sum(seconds) * sum(sizes.values()) / surveyed_bytes, rate * max(seconds)


def file_digest(path: Path) -> str:
    """Digest a file's size and content. Past 1 MiB it reads evenly spaced blocks, not terabytes."""
    size = path.stat().st_size
    digest, spacing = hashlib.sha256(str(size).encode()), max(DIGEST_BLOCK_BYTES, size // DIGEST_BLOCKS)
    with path.open("rb") as file:
        for start in range(0, size, spacing):
            file.seek(start)
            digest.update(file.read(DIGEST_BLOCK_BYTES))
    return digest.hexdigest()[:16]
