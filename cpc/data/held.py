"""Series and tokens as a corpus: arrays in memory, or mapped from the cache."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cpc.data.items import Item, typed_split
from cpc.data.resident import Flat
from cpc.data.samples import Samples


@dataclass(frozen=True, slots=True)
class Held:
    """This is a recording with no gap."""

    item: Item
    values: np.ndarray
    """(time, channels)."""
    group: str
    tracks: Mapping[str, np.ndarray]
    """The labels that change within it, for each sample."""
    origin: float = 0.0
    """The time of its first sample, in seconds."""
    digest: str | None = None
    """Of the values, if it is known already."""


class HeldSamples(Samples):
    """Reads samples from arrays that are in memory or mapped."""

    def __init__(self, held: Sequence[Held], names: Sequence[str] = ()) -> None:
        self.held, self.channels, self.dtype = held, held[0].values.shape[1], held[0].values.dtype
        self.dtype = np.dtype(np.int64) if self.dtype.kind == "i" else self.dtype  # As torch indexes.
        self.names = names
        """Of tokens, the one that each number stands for."""
        self.lengths = [len(each.values) for each in held]
        self._digests = [each.digest or "" for each in held]

    def digest(self, source: int) -> str:
        if not self._digests[source]:
            self._digests[source] = hashlib.sha256(self.held[source].values.tobytes()).hexdigest()[:16]
        return self._digests[source]

    def read(self, source: int, start: int, count: int) -> np.ndarray:
        return (
            self.held[source].values[start : start + count].astype(self.dtype)
        )  # A mapped file is read-only.

    def flat(self) -> Flat | None:
        if (
            self.dtype != np.float32
        ):  # The plan names each token in its ids, so the host must read them anyway.
            return None
        starts = np.cumsum([0, *self.lengths[:-1]]) * self.channels
        return Flat([each.values.reshape(-1) for each in self.held], starts, np.ones(len(starts)))


def labelled(
    item: Item, columns: Mapping[str, np.ndarray], rows: np.ndarray | slice
) -> tuple[Item, dict[str, np.ndarray]]:
    """Give the item with the columns that are constant over `rows`, and the others.

    One value is for all rows.
    """
    constant, tracks, split = dict(item.columns), {}, item.split
    for name, cells in columns.items():
        cells = cells if len(cells) == 1 else cells[rows]
        if (cells != cells[0]).any():
            tracks[name], constant[name] = cells, ""
        elif name != "split":
            constant[name] = cells[0]
        else:
            split = typed_split(cells[0], lambda: item.path, split)
    return replace(item, split=split, columns=constant), tracks
