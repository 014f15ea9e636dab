"""Where a corpus's samples come from."""

from collections.abc import Iterator, Sequence

import numpy as np

from cpc.data.resident import Flat
from encoders.io.audio import BLOCK_SAMPLES


class Samples:
    """Reads numbered sources of (time, channels) samples: files, arrays or the items of a Dataset."""

    channels: int
    lengths: Sequence[int]
    dtype: np.dtype = np.dtype(np.float32)
    decodes = False
    """Whether each read decodes part of a file, which threads can do side by side."""
    problems: dict[int, str] = {}  # noqa: RUF012
    """The faults that reading has met so far. Only a subclass that finds faults late has any."""

    def read(self, source: int, start: int, count: int) -> np.ndarray:
        """Give (count, channels) samples."""
        raise NotImplementedError

    def digest(self, source: int) -> str:
        """Give a sign of a source's content, under any name or place."""
        raise NotImplementedError

    def neighbourhood(self, source: int, start: int, count: int) -> tuple[str, int, int]:
        """Give a key for a stretch. Reading is quickest in the order of the keys."""
        return "", 0, 0

    def blocks(self, source: int, start: int, count: int) -> Iterator[np.ndarray]:
        """Give a long stretch in pieces of bounded size."""
        for offset in range(0, count, BLOCK_SAMPLES):
            yield self.read(source, start + offset, min(BLOCK_SAMPLES, count - offset))

    def flat(self) -> Flat | None:
        """Give all samples as one run of numbers for a device to hold, if they can be."""
        return None

    def add_problems(self, problems: dict[int, str]) -> None:
        """Take note of the faults that a worker process has met."""
