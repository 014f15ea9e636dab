"""Causal context networks: latents (batch, frames, dim) and a state -> contexts and the next state."""

from typing import Any

import torch
from torch import Tensor, nn

from encoders.networks.gru import can_loop, run_gru
from encoders.networks.norms import LayerNorm
from encoders.networks.numerics import full_precision
from encoders.networks.recurrence import can_fuse_loop, run_fused
from encoders.networks.transformer import Block, KeysValues

# Attention costs the square of this, however long the recording is.
ATTENTION_SPAN = 256
SHARP_SLOPE = 6.0


class RecurrentContext(nn.Module):
    def __init__(self, cell: str, latent_dim: int, dim: int, layers: int) -> None:
        super().__init__()
        self.rnn = {"gru": nn.GRU, "lstm": nn.LSTM}[cell](latent_dim, dim, layers, batch_first=True)

    def forward(self, latent: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        if state is None and can_fuse_loop(self.rnn, latent):
            return run_fused(
                self.rnn, latent
            ), None  # Only an update is fused, and it has no use for a state.
        if isinstance(self.rnn, nn.GRU) and can_loop(self.rnn, latent):
            return run_gru(self.rnn, latent, state)
        if latent.is_cpu and isinstance(self.rnn, nn.LSTM) and torch.is_autocast_enabled("cpu"):
            return self.rnn(latent, state)
        # Autocast would pick float16 for cuDNN's recurrence, whose gradients then need loss scaling.
        with full_precision(latent.device):
            return self.rnn(latent.to(self.rnn.get_parameter("weight_ih_l0").dtype), state)


class TransformerContext(nn.Module):
    """Each layer attends to the last `window` frames, with a learned bias per head and distance."""

    def __init__(self, latent_dim: int, dim: int, layers: int, heads: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.field = layers * (window - 1) + 1
        """How many latents a context depends on."""
        self.project = nn.Linear(latent_dim, dim)
        self.blocks = nn.ModuleList(Block(dim, heads) for _ in range(layers))
        self.norm = LayerNorm(dim)
        # Heads start out preferring the recent past, each at its own time scale. Half of them instead
        # look at one earlier frame each: how a sound moves is slow to learn from blurred averages.
        distances, sharp = torch.arange(window), heads // 2
        bias = -(float(window) ** -torch.linspace(0, 1, heads))[:, None] * distances
        bias[:sharp] = -SHARP_SLOPE * (distances - torch.arange(1, sharp + 1)[:, None]).abs()
        self.distance_bias = nn.Parameter(bias)

    def forward(self, latent: Tensor, state: list[KeysValues] | None = None) -> tuple[Tensor, Any]:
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
        """(1, heads, frames, remembered + frames), added to the attention scores."""
        positions = torch.arange(remembered + frames, device=self.distance_bias.device)
        distance = positions[remembered:, None] - positions
        bias = self.distance_bias.index_select(1, distance.clamp(0, self.window - 1).flatten())
        hidden = (distance < 0) | (distance >= self.window)
        return bias.view(1, -1, *distance.shape).masked_fill(hidden, -torch.inf)
