"""The context of dilated causal convolutions."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.activation import relu
from encoders.networks.base import Context
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.norms import LayerNorm


class DilatedContext(Context):
    """This is a stack of residual blocks, each of which joins a frame with one earlier frame.

    That distance doubles from block to block up to `max_dilation`, and then starts again from 1. All frames
    are computed at once, and a stream keeps only as many frames as each block looks back.
    """

    def __init__(self, latent_dim: int, dim: int, layers: int, max_dilation: int, keeps_latent: bool) -> None:
        super().__init__()
        self.passed_on = latent_dim * keeps_latent
        dilations = [1 << layer % max_dilation.bit_length() for layer in range(layers)]
        self.field: int = sum(dilations) + 1
        self.project = nn.Linear(latent_dim, dim)
        self.blocks = nn.ModuleList(_Block(dim, dilation) for dilation in dilations)
        self.norm = LayerNorm(dim)

    def extra_repr(self) -> str:
        """Show what the blocks' own lines do not."""
        return f"field={self.field}, passed_on={self.passed_on}"

    @classmethod
    def from_spec(cls, network: NetworkSpec, latent_dim: int) -> Self:
        """Build it from a model's settings, for latents of this width."""
        return cls(
            latent_dim,
            network.context_dim,
            network.context_depth,
            network.max_dilation or 1,
            network.context_skip,
        )

    def forward(self, latent: Tensor, state: list[Tensor] | None = None) -> tuple[Tensor, list[Tensor]]:
        """Map latents (batch, frames, latent_dim) to contexts. The state is each block's last inputs."""
        x, next_state = self.project(latent), []
        for index, block in enumerate(self.blocks):
            x, recent = block(x, state[index] if state else None)
            next_state.append(recent)
        x = self.norm(x)
        return torch.cat([x, latent.to(x.dtype)], 2) if self.passed_on else x, next_state


class _Block(nn.Module):
    def __init__(self, dim: int, dilation: int) -> None:
        super().__init__()
        self.dilation, self.norm = dilation, LayerNorm(dim)
        # With two taps, the convolution is one product over both frames.
        self.convolution, self.mix = nn.Linear(2 * dim, dim), nn.Linear(dim, dim)

    def forward(self, x: Tensor, recent: Tensor | None) -> tuple[Tensor, Tensor]:
        now = self.norm(x)
        line = F.pad(now, (0, 0, self.dilation, 0)) if recent is None else torch.cat([recent, now], 1)
        both = torch.cat([line[:, : -self.dilation], now], 2)
        return x + self.mix(relu(self.convolution(both))), line[:, -self.dilation :]
