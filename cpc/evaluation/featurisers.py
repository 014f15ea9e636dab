"""What all the compared features share, whether they are a model's, its controls' or the classic ones.

All of them describe the same rows, which come from the first model's source.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.recordings import Recording
from cpc.evaluation.labels import Labelled
from cpc.features.extraction import extract
from cpc.features.finite import require_finite
from cpc.modalities.source import Extractor, Source, Variant
from cpc.runtime.world import ALONE, World
from encoders.models.pooling import pool_pieces, pool_segments

Rows = Iterator[tuple[int, np.ndarray]]
"""It yields the number of each item that can be read, with its (rows, dim)."""


class Featuriser:
    """Computes several variants of the rows' features side by side, and times that.

    With `is_whole`, each item is one row. Otherwise its rows are frames, or stretches of them.
    """

    variants: list[Variant]
    """These are the ones to choose among, with the default first."""
    columns: dict[Variant, np.ndarray]
    has_one_unit = False
    """See `Classic.has_one_unit`."""

    def __init__(self, source: Source, is_whole: bool) -> None:
        self.source, self.is_whole, self._seconds, self._amount = source, is_whole, 0.0, 0.0

    @property
    def dim(self) -> int:
        """This is the width of its rows."""
        return 1 + max(int(each.max()) for each in self.columns.values())

    def identity(self) -> list[object] | None:
        """Give all that its features depend on beside the data, or None if that cannot be told."""
        raise NotImplementedError

    def narrow(self, variant: Variant) -> None:
        """Give only this variant from now on."""
        raise NotImplementedError

    def rows(self, labelled: Sequence[Labelled], device: torch.device, world: World = ALONE) -> Rows:
        """Yield the features of each item, on the main rank."""
        raise NotImplementedError

    def vector_of(
        self, content: np.ndarray, given: Any, sample_rate: float | None, **reading: Any
    ) -> np.ndarray:
        """Give the vector of an item that is not in the data. `content` is the source's `take` of it."""
        raise NotImplementedError

    def vectors_of(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        """Give (windows, dim) for equally long stretches, each as the source would have read it."""
        raise NotImplementedError

    def portable(self, x: Tensor) -> Tensor:
        """Give (batch, dim) in operations that ONNX has."""
        raise NotImplementedError

    def facts(self, variant: Variant) -> dict[str, Any]:
        """Give a variant's size, its speed so far, and the seconds that a frame sees past its time."""
        return variant._asdict() | {
            "features": len(self.columns[variant]),
            "weights": 0,
            "speed": self._amount / self._seconds if self._amount else None,
            "look_ahead": None,
        }

    def _timed(self, compute: Callable[..., Tensor], *inputs: Any) -> Tensor:
        start = time.perf_counter()
        result = compute(*inputs)
        self._seconds += time.perf_counter() - start
        return result

    def _in_seconds(self, samples: float | None, model: Any) -> float | None:
        return None if samples is None else int(samples) / model.sample_rate


def pooled_rows(frames: Tensor, each: Labelled, pool: str, is_whole: bool = False) -> np.ndarray:
    """Pool an item's (frames, dim) into its (rows, dim)."""
    if is_whole:
        return require_finite(pool_pieces([frames], pool)[None]).numpy()
    if pool == "none":
        return frames.numpy()[each.rows >= 0]
    return pool_segments(frames, torch.from_numpy(each.rows), len(each.labels), pool).numpy()


def labelled_features(
    source: Source, labelled: Sequence[Labelled], extractors: Mapping[str, Extractor], device: torch.device
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Yield the rows of each item for plain extractors, as the means of their frames."""
    recordings = [each.recording for each in labelled]
    return extract(
        source, recordings, extractors, lambda _, index, x: pooled_rows(x, labelled[index], "mean"), device
    )


def vectors(
    featuriser: Featuriser, recordings: Sequence[Recording], device: torch.device
) -> dict[int, np.ndarray]:
    """Compute the one vector of each recording that can be read, by its number."""
    whole = [Labelled(each, np.zeros(1, np.int32), np.zeros(1, object)) for each in recordings]
    return {index: rows[0] for index, rows in featuriser.rows(whole, device)}


def joined_facts(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Give the size, speed and look-ahead of two kinds of features side by side."""
    speeds, aheads = ([each[key] for each in (first, second)] for key in ("speed", "look_ahead"))
    return {
        **dict.fromkeys(("layer", "pool")),
        **{key: first[key] + second[key] for key in ("features", "weights")},
        "speed": None if None in speeds else 1 / sum(1 / speed for speed in speeds),
        "look_ahead": None if None in aheads else max(aheads),
    }
