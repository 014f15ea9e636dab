"""A soft form of nuisance attribute projection (Solomonoff, Campbell and Boardman 2005), with no labels."""

import torch
from torch import Tensor, nn

# A direction is shrunk by the root of 2 where the windows' means vary this many times as much as on average.
KNEE = 3.0


class NuisanceProjection(nn.Module):
    """Shrinks the directions in which the mean contexts of windows differ most, such as the voice's.

    Distances between frames then follow what changes. No direction is removed, so a linear probe can still
    read what lasts. Until it is fitted, it changes nothing.
    """

    mean: Tensor
    directions: Tensor
    removed_shares: Tensor

    def __init__(self, dim: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("directions", torch.zeros(dim, min(rank, dim)))
        self.register_buffer("removed_shares", torch.zeros(min(rank, dim)))

    def forward(self, context: Tensor) -> Tensor:
        """Map (..., dim) to the same shape."""
        centred = context - self.mean
        return centred - (centred @ self.directions * self.removed_shares) @ self.directions.T

    def fit(self, window_means: Tensor) -> None:
        """Find the directions from mean contexts (windows, dim)."""
        means, rank = window_means.cpu().double(), len(self.removed_shares)
        centred = means - means.mean(0)
        variances, directions = torch.linalg.eigh(centred.T @ centred)
        relative = variances.clamp_min(0) / variances.mean().clamp_min(1e-12)
        self.mean.copy_(means.mean(0))
        self.directions.copy_(directions[:, -rank:])
        self.removed_shares.copy_(1 - (1 + relative[-rank:] / KNEE).rsqrt())
