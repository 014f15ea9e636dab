"""A Vision Transformer within one patch, so that a latent sees nothing of the patches that it predicts."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.catalogue import NetworkSpec
from encoders.networks.norms import optional_norm
from encoders.networks.transformer import Block
from encoders.spec import ModelSpec

TOKEN_PIXELS, MOST_TOKENS_ACROSS = 4, 8


class VisionTransformer(nn.Module):
    """Attends among the small tiles of one patch."""

    def __init__(self, channels: int, patch_size: int, network: NetworkSpec) -> None:
        super().__init__()
        width, self.dim = network.encoder_width, network.latent_dim
        self.side = max(min(TOKEN_PIXELS, patch_size), -(-patch_size // MOST_TOKENS_ACROSS))
        self.across = -(-patch_size // self.side)
        self.embed = nn.Linear(channels * self.side**2, width)
        self.positions = nn.Parameter(0.02 * torch.randn(self.across**2, width))
        self.blocks = nn.ModuleList(
            Block(width, network.attention_heads) for _ in range(network.encoder_layers)
        )
        # A mean over the tokens would lose their layout, which is most of what a small patch has.
        self.read_out = nn.Sequential(
            nn.Linear(self.across**2 * width, self.dim),
            optional_norm(self.dim, network.has_norm),
            nn.ReLU(inplace=True),
        )

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        return cls(spec.image.channels, spec.image.grid.receptive_field, spec.network)

    def forward(self, x: Tensor) -> Tensor:
        """Map patches (n, channels, size, size) to latents (n, dim)."""
        missing = self.across * self.side - x.shape[2]
        x = F.pad(x, (0, missing, 0, missing)).unflatten(3, (-1, self.side)).unflatten(2, (-1, self.side))
        x = self.embed(x.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)) + self.positions
        for block in self.blocks:
            x, _ = block(x, None)
        return self.read_out(x.flatten(1))
