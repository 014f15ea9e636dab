"""The last layer of a speech model, which is fitted once training has ended."""

import torch
from torch import Tensor, nn


class DiscriminantProjection(nn.Module):
    """Stretches the few directions of the context that best tell one sound from another.

    Distances between frames then follow what is said. No direction is removed, so a linear probe can still
    read who says it. Until it is fitted, it changes nothing.
    """

    mean: Tensor
    directions: Tensor
    """(dim, rank), with orthonormal columns."""
    gains: Tensor

    def __init__(self, dim: int, rank: int) -> None:
        super().__init__()
        self.rank = min(rank, dim)
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("directions", torch.zeros(dim, self.rank))
        self.register_buffer("gains", torch.ones(self.rank))

    def forward(self, context: Tensor) -> Tensor:
        """Map (..., dim) to the same shape."""
        centred = context - self.mean
        return centred + (centred @ self.directions * (self.gains - 1)) @ self.directions.T
