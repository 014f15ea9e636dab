"""What the trainer asks of an objective. Its class is called with the configuration and the model."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from cpc.data.batch import Batch
from cpc.data.sampler import HostBatch
from cpc.objective.bank import MemoryBank
from cpc.objective.bound import Bound
from cpc.objective.infonce import InfoNCE, Pool, Result, Tally
from encoders.models.output import Output


class HeldOut(NamedTuple):
    """Holds an objective's results on validation data."""

    out: Output
    tally: Tally
    bound: Bound
    scored: Tensor | None = None
    """The latents that were predicted, where not all were."""


class Objective(Protocol):
    """Decides what is predicted, from what, and against which negatives."""

    head: InfoNCE
    """It holds the scorers, which are trained and saved with the model."""
    slow_head: nn.Module | None
    """The weights of a slow time scale, which only checkpoints keep. Its tally follows those of the steps."""
    present_head: nn.Module | None
    """The scorer of the present latent, which only checkpoints keep. It has no tally."""
    lasting_head: nn.Module | None
    """The scorer of the rest of a window, which is kept in the same way."""

    def plan(self, batch: Batch[np.ndarray], step: int) -> Batch[np.ndarray]:
        """On the host, add the objective's own random choices to the global batch."""

    def count_predictions(self, batch: Batch[np.ndarray]) -> np.ndarray:
        """On the host, give each item's share of the loss, up to a common factor."""

    def draw_negatives(
        self, frames: np.ndarray, shape: Sequence[int], groups: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """On the host, choose the negatives of items that have so many valid `frames` of that `shape`."""

    def summarise(self, latent: Tensor, batch: Batch[Tensor]) -> Tensor:
        """Compute the contexts."""

    def loss(
        self,
        context: Tensor,
        targets: Tensor,
        batch: Batch[Tensor],
        bank: MemoryBank | None,
        pool: Pool | None,
    ) -> Result:
        """Score the contexts against the target latents. With a `pool`, the negatives come from all ranks."""

    def validate(self, drawn: HostBatch, rng: np.random.Generator, at_once: int) -> HeldOut:
        """Score held-out items with no augmentation and no bank, encoding at most `at_once` together."""
