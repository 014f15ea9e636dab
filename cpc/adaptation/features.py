"""The examples' vectors, computed when they are first needed."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from cpc.adaptation.backbone import Backbone, vectors
from cpc.adaptation.examples import Examples, unreadable
from cpc.heads.normaliser import Normaliser


class Features:
    """Computes and keeps the examples' vectors.

    `pool` is the rows that give the mean and scale. `raw` takes the input instead of the backbone.
    """

    def __init__(
        self,
        backbone: Backbone,
        examples: Examples,
        pool: np.ndarray,
        device: torch.device,
        raw: bool = False,
    ) -> None:
        self.backbone, self._pool, self._known = backbone, pool, dict[int, np.ndarray]()
        source = examples.source
        extractor = (
            source.extractor("input", backbone.layer, backbone.pool, device)
            if raw
            else backbone.extractor(source, device)
        )
        self._name: Callable[[int], str] = lambda row: examples.recordings[row].item.name
        self._compute = lambda rows: vectors(
            source, [examples.recordings[row] for row in rows], extractor, backbone.pool, device
        )

    def plain(self, rows: np.ndarray) -> np.ndarray:
        """Give the vectors (rows, dim) of these rows, before they are normalised."""
        wanted = rows.tolist()
        if missing := sorted(set(wanted) - self._known.keys()):
            self._known |= {missing[index]: vector for index, vector in self._compute(missing).items()}
            if unread := [self._name(row) for row in missing if row not in self._known]:
                raise unreadable(unread)
        return np.stack([self._known[row] for row in wanted])

    @cached_property
    def normaliser(self) -> Normaliser:
        """This centres and scales vectors by those of the pool."""
        return Normaliser.of(self.plain(self._pool))
