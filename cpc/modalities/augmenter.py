"""Augmentation has two halves. The host draws every random choice, and the device only applies them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from cpc.config.training import TrainConfig
from cpc.data.batch import Batch, plain_batch
from cpc.data.sampler import HostBatch

Draws = dict[str, np.ndarray]
"""The parameters of one view, by effect. An effect that is off has no entry."""
Encode = Callable[[Tensor, Tensor | None], Tensor]
"""Maps a view and its lengths to latents."""


class Augmenter:
    """Makes the two views of a training batch. This one leaves it as it is."""

    def __init__(self, config: TrainConfig, model: Any) -> None:
        self.config, self.model = config, model

    @property
    def encoder(self) -> Encode:
        """This is what reads the views."""
        return self.model.encoder

    def draw(self, drawn: HostBatch, step: int) -> Batch[np.ndarray]:
        """Add the random choices of this update to the global batch."""
        return plain_batch(drawn, self.model)

    def views(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        """Give the encoder's input for the context, and that for the targets. They may be one tensor."""
        return batch.x, batch.x
