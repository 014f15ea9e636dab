"""The contexts of the masked objective, which look both ways. Hidden latents never reach them."""

from typing import Self

import torch
from torch import Tensor, nn

from encoders.networks.base import Context
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.causal_transformer import ATTENTION_SPAN, SHARP_SLOPE
from encoders.networks.grid_context import MAX_DISTANCE
from encoders.networks.norms import LayerNorm
from encoders.networks.transformer import Block


class _Bidirectional(Context):
    def __init__(self, latent_dim: int, network: NetworkSpec) -> None:
        super().__init__()
        dim, layers = network.context_dim, network.context_depth
        self.project, self.stand_in = nn.Linear(latent_dim, dim), nn.Parameter(0.1 * torch.randn(latent_dim))
        self.blocks = nn.ModuleList(Block(dim, network.attention_heads) for _ in range(layers))
        self.norm = LayerNorm(dim)

    @classmethod
    def from_spec(cls, network: NetworkSpec, latent_dim: int) -> Self:
        """Build it from a model's settings, for latents of this width."""
        return cls(latent_dim, network)

    def _attend(self, latent: Tensor, hidden: Tensor | None, mask: Tensor) -> Tensor:
        x = self.project(latent if hidden is None else torch.where(hidden[..., None], self.stand_in, latent))
        for block in self.blocks:
            x, _ = block(x, mask)
        return self.norm(x)


class BidirectionalContext(_Bidirectional):
    """Each layer attends to the frames less than a window away, with a learned bias per head and offset."""

    def __init__(self, latent_dim: int, network: NetworkSpec) -> None:
        super().__init__(latent_dim, network)
        self.window, heads = network.attention_window, network.attention_heads
        self.field: int = len(self.blocks) * (self.window - 1) + 1
        """How many latents a context depends on, to either side."""
        # Heads start out preferring near frames, on one side each, so that order is known from the start.
        offsets, sides = torch.arange(1 - self.window, self.window), 1 - torch.arange(heads) % 2 * 2
        slopes = float(self.window) ** -torch.linspace(0.2, 0.8, heads)
        self.offset_bias = nn.Parameter(
            -slopes[:, None] * offsets.abs() - SHARP_SLOPE * (sides[:, None] * offsets <= 0)
        )

    def forward(
        self, latent: Tensor, lengths: Tensor | None = None, hidden: Tensor | None = None
    ) -> tuple[Tensor, None]:
        """Compute the contexts in overlapping spans, so that the cost is linear in the length.

        There is no state to return.
        """
        frames, margin, contexts = latent.shape[1], self.field - 1, []
        span = max(2 * ATTENTION_SPAN, 4 * margin)
        for first in range(0, frames, span):
            start = max(0, first - margin)
            own = slice(start, first + span + margin)
            whole = self.at_once(
                latent[:, own],
                None if lengths is None else lengths - start,
                None if hidden is None else hidden[:, own],
            )
            contexts.append(whole[:, first - start : first - start + span])
        return torch.cat(contexts, 1), None

    def at_once(self, latent: Tensor, lengths: Tensor | None, hidden: Tensor | None = None) -> Tensor:
        """Compute the contexts (batch, frames, dim) with one attention over all frames."""
        places = torch.arange(latent.shape[1], device=latent.device)
        offsets, reach = places[:, None] - places, self.window - 1
        bias = self.offset_bias.index_select(1, (offsets.clamp(-reach, reach) + reach).flatten())
        unseen = (offsets.abs() > reach)[None, None]
        if lengths is not None:  # Padding still attends to itself, so that no softmax is empty.
            unseen = unseen | ((places >= lengths.to(latent.device)[:, None, None, None]) & (offsets != 0))
        return self._attend(latent, hidden, torch.where(unseen, -torch.inf, bias.view(1, -1, *offsets.shape)))

    def portable(self, latent: Tensor, frames: Tensor) -> Tensor:
        return self.at_once(latent, frames)


class BidirectionalGrid(_Bidirectional):
    """This is a Vision Transformer over all patches, with a learned bias per head and offset."""

    def __init__(self, latent_dim: int, network: NetworkSpec) -> None:
        super().__init__(latent_dim, network)
        heads, axis = network.attention_heads, torch.arange(-MAX_DISTANCE, MAX_DISTANCE + 1)
        # Each head starts out looking at another neighbour.
        angles = torch.arange(heads) * (2 * torch.pi / heads)
        rows, cols = ((axis - towards[:, None]).abs() for towards in (angles.cos(), angles.sin()))
        self.offset_bias = nn.Parameter(-1.5 * (rows[:, :, None] + cols[:, None]).flatten(1))

    def forward(self, latent: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Map latents (batch, rows, cols, latent_dim) to contexts that do not see the `hidden` ones."""
        rows, cols = latent.shape[1:3]
        places = torch.arange(rows * cols, device=latent.device)
        up, across = (
            (axis[:, None] - axis).clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
            for axis in (places // cols, places % cols)
        )
        bias = self.offset_bias.index_select(1, (up * (2 * MAX_DISTANCE + 1) + across).flatten())
        hidden = None if hidden is None else hidden.flatten(1)
        return self._attend(latent.flatten(1, 2), hidden, bias.view(1, -1, *up.shape)).unflatten(
            1, (rows, cols)
        )
