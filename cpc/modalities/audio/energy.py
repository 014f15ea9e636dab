"""How loud each stretch of a corpus is."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cpc.data.cache import Made, Recipe, cached
from cpc.data.corpus import Corpus
from cpc.data.recordings import Recording
from cpc.data.windows import Weights
from cpc.modalities.audio.cache import AudioFiles
from encoders.io.audio import BLOCK_SAMPLES

# Weights for pairs are this much finer than a window, while a corpus has at most MOST_BLOCKS of them.
BLOCKS_PER_WINDOW, MOST_BLOCKS = 8, 1 << 22


def relative_weights(corpus: Corpus, window: int, power: float, folder: Path | None) -> Weights:
    """Weigh each moment by its energy to this power, against the rest of its own recording.

    A quiet recording is then drawn as often as a loud one.
    """
    lengths = corpus.recordings.lengths
    block = max(1, window // BLOCKS_PER_WINDOW, int(lengths.sum()) // MOST_BLOCKS)
    values, counts = block_energies(corpus, block, folder) ** power, -(-lengths // block)
    means = (np.add.reduceat(values, counts.cumsum() - counts) / counts).repeat(counts)
    return Weights(np.divide(values, means, out=np.ones_like(values), where=means > 0), block)


def block_energies(corpus: Corpus, block: int, folder: Path | None) -> np.ndarray:
    """Measure the variance of each `block` samples of each recording.

    It takes a pass over all, so it is saved.
    """
    files, recordings = corpus.samples, corpus.recordings
    if not isinstance(files, AudioFiles):
        return np.concatenate([values for each in recordings for values in _measure(corpus, each, block)])

    def make(number: int) -> Made:
        return 0, [values.tobytes() for values in _measure(corpus, recordings[number], block)]

    settings: list[object] = [type(files).__name__, corpus.rate, files.channels, block]
    recipe = Recipe("energy", "loudness of audio", settings, bool, make, per_thread=0)
    parts = [""] * len(recordings)
    for number in np.flatnonzero(recordings.lengths < files.entries["length"][recordings.sources]).tolist():
        parts[number] = f"@{recordings.starts[number]}+{recordings.lengths[number]}"
    found = cached(recipe, recordings.items.files, folder, parts, files.stamps[recordings.sources])
    counts = found.sizes // 8
    places = np.arange(counts.sum()) + (found.offsets // 8 - (counts.cumsum() - counts)).repeat(counts)
    return found.content.view(np.float64)[places]


def _measure(corpus: Corpus, recording: Recording, block: int) -> Iterator[np.ndarray]:
    span = block * max(1, BLOCK_SAMPLES // block)
    for offset in range(0, recording.length, span):
        samples = corpus.read(recording, offset, span)
        whole, rest = np.split(samples, [len(samples) // block * block])
        yield whole.reshape(-1, block, samples.shape[1]).var(1, dtype=np.float64).mean(1)
        if len(rest):
            yield rest.var(0, dtype=np.float64).mean(keepdims=True)
