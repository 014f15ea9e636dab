"""The context of the cells objective."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.base import Context
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.norms import LayerNorm

HIDDEN_WIDTH = 512


class Description(nn.Sequential):
    """Maps a latent to a unit vector. Of a latent with several maps, it reads only the first `inputs`."""

    def __init__(self, inputs: int, dim: int) -> None:
        hidden = max(HIDDEN_WIDTH, 4 * dim)
        super().__init__(nn.Linear(inputs, hidden), LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, dim))
        self.inputs = inputs

    def forward(self, latent: Tensor) -> Tensor:
        """Describe each of (..., latent_dim) on its own."""
        x = super().forward(latent[..., : self.inputs])
        return F.normalize(x.to(torch.promote_types(x.dtype, torch.float32)), dim=-1)


class SiblingContext(Context):
    """A cell's context is the mean description of the image's other cells."""

    def __init__(self, inputs: int, dim: int) -> None:
        super().__init__()
        self.describe = Description(inputs, dim)

    @classmethod
    def from_spec(cls, network: NetworkSpec, latent_dim: int) -> Self:
        """Build it from a model's settings, for latents of this width."""
        return cls(latent_dim, network.context_dim)

    def forward(self, latent: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Map latents (batch, rows, cols, latent_dim) to contexts that see no own or `hidden` latent."""
        own = self.describe(latent)
        seen = torch.ones_like(own[..., :1]) if hidden is None else (~hidden[..., None]).to(own.dtype)
        own = own * seen
        return (own.sum((1, 2), keepdim=True) - own) / (seen.sum((1, 2), keepdim=True) - seen).clamp_min(1)
