"""Rows of features, in memory or in a temporary file."""

import weakref
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from cpc.data.cache_files import require_space
from cpc.features.finite import require_finite
from encoders.io.files import naming_failures

CHUNK_NUMBERS = 1 << 22


class FeatureStore:
    """Holds rows of features, on disk if it is given a `folder`.

    The file is read, not mapped, so it adds no resident memory.
    """

    def __init__(self, rows: int, dim: int, folder: Path | None = None) -> None:
        self.dim, self._file, self._folder = dim, None, folder or Path()
        self.own_unit = torch.ones(dim, dtype=torch.bool)
        """A classifier scales each of these features alone. The others share one scale."""
        self._memory = torch.empty(0 if folder else rows, dim)
        if folder is not None:
            require_room(folder, rows, dim)
            self._file = TemporaryFile(dir=folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)

    def write(self, start: int, features: Tensor) -> None:
        """Store features (rows, dim) from the row `start` on."""
        require_finite(features)
        if self._file is None:
            self._memory[start : start + len(features)] = features
        else:
            self._file.seek(4 * self.dim * start)
            with naming_failures(self._folder):
                self._file.write(features.float().contiguous().numpy().data)
                self._file.flush()

    def read(self, rows: range, out: Tensor | None = None) -> Tensor:
        """Read these rows as (rows, dim), into `out` if it is given."""
        if self._file is None:
            part = self._memory[rows.start : rows.stop]
            return part if out is None else out.copy_(part)
        out = torch.empty(len(rows), self.dim) if out is None else out
        self._file.seek(4 * self.dim * rows.start)
        if self._file.readinto(out.numpy().data) != out.nbytes:
            raise OSError(f"The file of features ends before row {rows.stop}")
        return out

    def take(self, rows: np.ndarray) -> Tensor:
        """Read any rows as (rows, dim). On disk, it is quickest if they come in runs."""
        if self._file is None:
            return self._memory[torch.from_numpy(rows)]
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return torch.cat([self.read(range(run[0], run[-1] + 1)) for run in runs])

    def chunks(self, rows: range, most: int = 2048) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows in pieces of bounded size, each with its place in the store."""
        size = max(1, min(most, CHUNK_NUMBERS // self.dim))
        for start in range(rows.start, rows.stop, size):
            stop = min(start + size, rows.stop)
            yield slice(start, stop), self.read(range(start, stop))


def require_room(folder: Path, rows: int, dim: int) -> None:
    """Refuse features that the folder's disk cannot hold."""
    require_space(folder, 4 * rows * dim, "Holding the features", ", or for a frame probe give --max-frames")
