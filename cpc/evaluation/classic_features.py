"""The classic features of the rows, such as MFCCs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.recordings import Recording
from cpc.evaluation.featurisers import Featuriser, Rows, pooled_rows
from cpc.evaluation.labels import Labelled
from cpc.modalities.sequence_source import columns_over_time
from cpc.modalities.source import Source, Variant
from cpc.modalities.table import modality_of
from cpc.runtime.console import track
from cpc.runtime.prefetch import prefetch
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
        pool = self._layout()[0]
        batches = list(self.source.batches([each.recording for each in labelled], torch.device("cpu")))

        def read(number: int) -> list[tuple[int, Any]]:
            contents = self.classic.read([labelled[index].recording for index in batches[number]])
            return list(zip(batches[number], contents, strict=True))

        def described(contents: list[tuple[int, Any]]) -> list[tuple[int, np.ndarray]]:
            present = [(index, content) for index, content in contents if content is not None]
            self._amount += sum(self.source.amount(labelled[index].recording) for index, _ in present)
            return [
                (
                    index,
                    pooled_rows(
                        self._timed(self.classic.describe, content), labelled[index], pool, self.is_whole
                    ),
                )
                for index, content in present
            ]

        own = world.own(len(batches))
        for found in world.collect(
            track(map(described, prefetch(read, own)), "Computing features", len(own)), len(batches)
        ):
            yield from found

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
