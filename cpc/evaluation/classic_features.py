"""The classic features of the rows, such as MFCCs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.recordings import Recording
from cpc.evaluation.featurisers import Featuriser, Rows, pooled_rows
from cpc.evaluation.labels import Labelled
from cpc.features.extraction import over_batches
from cpc.modalities.sequence_source import columns_over_time
from cpc.modalities.source import Source, Variant
from cpc.modalities.table import modality_of
from cpc.runtime.world import ALONE, World
from encoders.errors import InputError


class ClassicFeatures(Featuriser):
    """Takes the classic features of the source's kind.

    They learn from `training`, unless `measured` is given.
    """

    def __init__(
        self,
        source: Source,
        pools: Sequence[str] | None,
        look_ahead: float | None = None,
        training: Sequence[Recording] = (),
        measured: dict[str, Any] | None = None,
    ) -> None:
        """Without `pools`, each item is described as a whole. With them, frames are described and pooled."""
        super().__init__(source, pools is None)
        self.classic = modality_of(source.model.spec.kind).classic(source, pools is not None, look_ahead)
        self.has_one_unit, self._training, self._given = self.classic.has_one_unit, training, measured
        self.variants = [Variant(None, pool) for pool in pools or ["whole"]]

    @cached_property
    def measured(self) -> dict[str, Any]:
        """This is what it has learned. It is not measured before it is needed, since scores may be saved."""
        measured = self.classic.measure(self._training) if self._given is None else self._given
        self.classic.prepare(measured)
        return measured

    @property
    def columns(self) -> dict[Variant, np.ndarray]:  # type: ignore[override]
        """See `Featuriser.columns`."""
        return self._layout()[1]

    def identity(self) -> list[object]:
        return ["classic", *self.classic.identity()]

    def narrow(self, variant: Variant) -> None:
        self.variants = [variant]

    def facts(self, variant: Variant) -> dict[str, Any]:
        ahead = self._in_seconds(self.classic.look_ahead, self.source.model)
        return super().facts(variant) | {"look_ahead": None if self.is_whole else ahead}

    def rows(self, labelled: Sequence[Labelled], device: torch.device, world: World = ALONE) -> Rows:
        pool, recordings = self._layout()[0], [each.recording for each in labelled]

        def described(contents: dict[int, Any]) -> Iterator[np.ndarray]:
            for index, content in contents.items():
                self._amount += self.source.amount(recordings[index])
                frames = self._timed(self.classic.describe, content)
                yield pooled_rows(frames, labelled[index], pool, self.is_whole)

        yield from over_batches(
            self.source, recordings, self.classic.read, described, torch.device("cpu"), world
        )

    def vector_of(
        self, content: np.ndarray, given: Any, sample_rate: float | None, **reading: Any
    ) -> np.ndarray:
        _ = self.measured
        return self.classic.describe(self.classic.take(content, given, **reading))[0].numpy()

    def vectors_of(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        if "classic" not in self.source.portable_features:
            raise InputError(f"A predictor on {self.classic.title} cannot stream. Use its `events`.")
        return self.portable(self.source.collate(windows)[0]).numpy()

    def portable(self, x: Tensor) -> Tensor:
        _ = self.measured
        return self.classic.portable(x)

    def _layout(self) -> tuple[str, dict[Variant, np.ndarray]]:
        _ = self.measured
        return columns_over_time({None: self.classic.dim}, self.variants)
