"""Features that are slow to compute, kept in one small file for each item."""

import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np

from cpc.data.cache_files import cache_folder, cache_name
from encoders.io.files import naming_failures

# Without --cache on, a set whose features are larger than this is not cached.
MAX_AUTO_CACHE_BYTES = 4 << 30
VERSION = 1


class ItemCache:
    """Holds one featuriser's rows. Any command that meets the same stretch of the same file finds them."""

    def __init__(self, folder: Path | None, identity: list[object]) -> None:
        self._folder = cache_folder(folder) / "features" / cache_name([VERSION, identity], [])

    def has(self, key: str) -> bool:
        """Say whether an item's rows are there, and whole. A power cut may have left them short."""
        with suppress(OSError, ValueError, EOFError):
            return np.load(self._file(key), mmap_mode="r").ndim == 2
        return False

    def read(self, key: str) -> np.ndarray:
        """Read an item's (rows, dim)."""
        return np.load(self._file(key))

    def write(self, key: str, rows: np.ndarray) -> None:
        """Keep an item's rows. Another job may be writing the same ones."""
        (path := self._file(key)).parent.mkdir(parents=True, exist_ok=True)
        with naming_failures(path):
            np.save(partial := path.with_name(f".{uuid.uuid4().hex}.npy"), rows)
        partial.replace(path)

    def speed(self, measured: float | None) -> float | None:
        """Remember a speed that was just measured, or else give the last one."""
        path = self._folder / "speed.json"
        with suppress(OSError, ValueError):
            if measured is None:
                return float(path.read_text())
            path.write_text(str(measured))
        return measured

    def _file(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key[2:]}.npy"
