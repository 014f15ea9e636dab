"""Windows from a large torch Dataset, whose items' lengths are not known until they are read."""

import logging
from collections.abc import Sequence

import numpy as np

from cpc.data.corpus import Corpus, DatasetSamples
from cpc.data.problems import require_mostly_good
from cpc.data.sampler import Cutter, HostBatch
from cpc.data.windows import WindowSampler
from encoders.errors import InputError
from encoders.io.arrays import as_floats

log = logging.getLogger(__name__)

# Room for an item's frames among the ids.
MOST_FRAMES = 1 << 32


class ItemSampler(WindowSampler):
    """Every item is equally likely. All ranks read all rows, since the negatives depend on their lengths."""

    reads_own_rows = False

    def __init__(self, corpus: Corpus, window: int, hop: int, least: int) -> None:
        """An item of fewer than `least` samples, or a bad one, gives way to the next."""
        super().__init__(corpus, window, hop)
        self._least, self._problems = least, dict[int, str]()

    @property
    def problems(self) -> dict[int, str]:
        return self._problems

    def add_problems(self, problems: dict[int, str]) -> None:
        for source in problems.keys() - self._problems.keys():
            log.warning("Skipped an item. %s", problems[source])
        self._problems |= problems
        require_mostly_good(list(self._problems.values()), len(self._corpus.samples.lengths), "item")

    def _anywhere(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.random(len(chosen))

    def _cut(
        self, chosen: np.ndarray, offsets: np.ndarray, rows: Sequence[int] | None, cutter: Cutter
    ) -> HostBatch:
        found = []
        for index, share in zip(chosen, offsets, strict=True):
            index, samples = self._long_enough(index)
            offset = int(share * (max(len(samples) - self._window, 0) + 1))
            found.append((index, offset, samples[offset : offset + self._window].copy()))
        return self._stacked(found)

    def _stacked(self, found: Sequence[tuple[int, int, np.ndarray]]) -> HostBatch:
        """From each window's item, its offset there and its samples."""
        chosen, offsets, lengths = np.array([(index, offset, len(each)) for index, offset, each in found]).T
        windows, frames = [as_floats(each) for *_, each in found], (offsets + self._hop // 2) // self._hop
        x = np.zeros((len(chosen), self._width(lengths), self._corpus.samples.channels), np.float32)
        for row, window in zip(x, windows, strict=True):
            row[: len(window)] = window
        sources = self._sources[chosen]
        return HostBatch(x, lengths, sources, self._groups[chosen], sources * MOST_FRAMES + frames)

    def _long_enough(self, first: int) -> tuple[int, np.ndarray]:
        assert isinstance(self._corpus.samples, DatasetSamples)
        for index in range(first, first + len(self._sources)):
            index %= len(self._sources)
            try:
                samples = self._corpus.samples.item(source := int(self._sources[index]))
            except InputError as error:
                self.add_problems({source: error.with_flags})
            else:
                if len(samples) >= self._least:
                    return index, samples
        raise InputError(f"No item of the Dataset has the {self._least:,} samples that one prediction needs.")
