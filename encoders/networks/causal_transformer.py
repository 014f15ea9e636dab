"""The causal transformer context."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from encoders.networks.base import Context
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.norms import LayerNorm
from encoders.networks.transformer import Block, KeysValues

# Attention costs the square of this, however long the recording is.
ATTENTION_SPAN = 256
SHARP_SLOPE = 6.0
PORTABLE_BLOCK = 128


class TransformerContext(Context):
    """Each layer attends to the last `window` frames, with a learned bias per head and distance."""

    def __init__(self, latent_dim: int, dim: int, layers: int, heads: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.field: int = layers * (window - 1) + 1
        self.project = nn.Linear(latent_dim, dim)
        self.blocks = nn.ModuleList(Block(dim, heads) for _ in range(layers))
        self.norm = LayerNorm(dim)
        # Heads start out preferring the recent past, each at its own time scale. Half of them instead
        # look at one earlier frame each: how a sound moves is slow to learn from blurred averages.
        distances, sharp = torch.arange(window), heads // 2
        bias = -(float(window) ** -torch.linspace(0, 1, heads))[:, None] * distances
        bias[:sharp] = -SHARP_SLOPE * (distances - torch.arange(1, sharp + 1)[:, None]).abs()
        self.distance_bias = nn.Parameter(bias)

    @classmethod
    def from_spec(cls, network: NetworkSpec, latent_dim: int) -> Self:
        """Build it from a model's settings, for latents of this width."""
        sizes = (
            network.context_dim,
            network.context_depth,
            network.attention_heads,
            network.attention_window,
        )
        return cls(latent_dim, *sizes)

    def forward(self, latent: Tensor, state: list[KeysValues] | None = None) -> tuple[Tensor, Any]:
        """Map latents (batch, frames, latent_dim) to contexts. The state is the recent keys and values."""
        contexts = []
        for x in self.project(latent).split(ATTENTION_SPAN, dim=1):
            remembered = state[0][0].shape[2] if state else 0
            mask = self.mask(x.shape[1], remembered)
            oldest_kept = max(0, remembered + x.shape[1] - (self.window - 1))
            next_state = []
            for index, block in enumerate(self.blocks):
                x, (keys, values) = block(x, mask, state[index] if state else None)
                next_state.append((keys[:, :, oldest_kept:], values[:, :, oldest_kept:]))
            state = next_state
            contexts.append(x)
        return self.norm(torch.cat(contexts, dim=1)), state

    def mask(self, frames: int, remembered: int) -> Tensor:
        """Give the (1, heads, frames, remembered + frames) that is added to the attention scores."""
        positions = torch.arange(remembered + frames, device=self.distance_bias.device)
        distance = positions[remembered:, None] - positions
        bias = self.distance_bias.index_select(1, distance.clamp(0, self.window - 1).flatten())
        hidden = (distance < 0) | (distance >= self.window)
        return bias.view(1, -1, *distance.shape).masked_fill(hidden, -torch.inf)

    def portable(self, latent: Tensor, _: Tensor) -> Tensor:
        """Attend in blocks that each start with the frames that their field needs, so memory is linear."""
        frames, before = latent.shape[1], self.field - 1
        size = max(PORTABLE_BLOCK, before)
        # One block to spare, because the exporter would fix a count that might be 1.
        places = torch.arange(frames // size + 2)[:, None] * size + torch.arange(-before, size)
        x = self.project(latent)[:, places.clamp_min(0).minimum(torch.full((), frames - 1))]
        is_padding = (places[:, None, None] < 0) & (places[:, None, :, None] >= 0)
        mask = self.mask(before + size, 0).masked_fill(is_padding, -torch.inf)
        mask, blocks = mask[None].expand(latent.shape[0], -1, -1, -1, -1).flatten(0, 1), x.flatten(0, 1)
        for block in self.blocks:
            blocks, _ = block(blocks, mask)
        wanted = torch.arange(frames)
        return self.norm(blocks.reshape(x.shape)[:, wanted // size, wanted % size + before])
