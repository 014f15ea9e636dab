"""How loud each stretch of a corpus is."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from cpc.data.cache_files import cache_folder, cache_name
from cpc.data.corpus import Corpus
from cpc.data.windows import Weights
from cpc.modalities.audio.corpus import AudioFiles
from cpc.runtime.console import track
from encoders.io.audio import BLOCK_SAMPLES
from encoders.io.files import write_atomically

# Weights for pairs are this much finer than a window, while a corpus has at most MOST_BLOCKS of them.
BLOCKS_PER_WINDOW, MOST_BLOCKS = 8, 1 << 22


def relative_weights(corpus: Corpus, window: int, power: float, folder: Path | None) -> Weights:
    """Weigh each moment by its energy to this power, against the rest of its own recording.

    A quiet recording is then drawn as often as a loud one.
    """
    lengths = np.array([recording.length for recording in corpus.recordings])
    block = max(1, window // BLOCKS_PER_WINDOW, int(lengths.sum()) // MOST_BLOCKS)
    values, counts = block_energies(corpus, block, folder) ** power, -(-lengths // block)
    means = (np.add.reduceat(values, counts.cumsum() - counts) / counts).repeat(counts)
    return Weights(np.divide(values, means, out=np.ones_like(values), where=means > 0), block)


def block_energies(corpus: Corpus, block: int, folder: Path | None) -> np.ndarray:
    """Measure the variance of each `block` samples of each recording.

    It takes a pass over all, so it is saved.
    """
    if not isinstance(corpus.samples, AudioFiles):
        return np.fromiter(_measure(corpus, block), float)
    spans = [corpus.span(recording) for recording in corpus.recordings]
    settings = ["energy", type(corpus.samples).__name__, corpus.rate, corpus.samples.channels, block, spans]
    path = cache_folder(folder) / f"{cache_name(settings, corpus.samples.paths)}.npy"
    with FileLock(path.with_suffix(".lock")):
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        np.save(content := io.BytesIO(), energies := np.fromiter(_measure(corpus, block), float))
        write_atomically(path, content.getvalue())
    return energies


def _measure(corpus: Corpus, block: int) -> Iterator[float]:
    span = block * max(1, BLOCK_SAMPLES // block)
    for recording in track(corpus.recordings, "Measuring energy", len(corpus.recordings)):
        for offset in range(0, recording.length, span):
            samples = corpus.read(recording, offset, span)
            whole, rest = np.split(samples, [len(samples) // block * block])
            yield from whole.reshape(-1, block, samples.shape[1]).var(1, dtype=np.float64).mean(1)
            if len(rest):
                yield rest.var(0, dtype=np.float64).mean()
