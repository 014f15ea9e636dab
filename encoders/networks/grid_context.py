"""Context networks for a grid of latents (batch, rows, cols, dim). A context sees its row and those above."""

from collections.abc import Callable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.base import Context
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.norms import LayerNorm
from encoders.networks.transformer import Block

# Patches further apart than this, in rows or columns, share one attention bias.
MAX_DISTANCE = 7


def orient(grid: Tensor, direction: int) -> Tensor:
    """Turn (batch, rows, cols, ...) so that `direction` (down, up, right, left) points down."""
    grid = grid.transpose(1, 2) if direction >= 2 else grid
    return grid.flip(1) if direction % 2 else grid


def restore(grid: Tensor, direction: int) -> Tensor:
    """Undo `orient`."""
    grid = grid.flip(1) if direction % 2 else grid
    return grid.transpose(1, 2) if direction >= 2 else grid


class _PixelBlock(nn.Module):
    """Reaches one column to each side and one row up."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.narrow, self.widen = nn.Linear(dim, width), nn.Linear(width, dim)
        self.across, self.upwards = nn.Linear(3 * width, width), nn.Linear(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        # A grid is so small that joining shifted copies beats a convolution kernel.
        y = F.pad(self.narrow(x).relu(), (0, 0, 1, 1))
        y = self.across(torch.cat([y[:, :, :-2], y[:, :, 1:-1], y[:, :, 2:]], dim=3)).relu()
        above = F.pad(y[:, :-1], (0, 0, 0, 0, 1, 0))
        return x + self.widen(self.upwards(torch.cat([above, y], dim=3)).relu())


class PixelCNN(nn.Sequential):
    """Each of its residual blocks sees one more row above, and one more column to each side."""

    def __init__(self, dim: int, width: int, layers: int) -> None:
        super().__init__(*(_PixelBlock(dim, width) for _ in range(layers)))


class RowCausalTransformer(nn.Module):
    """Attends to all patches of its own and earlier rows, with a learned bias per head and offset."""

    def __init__(self, dim: int, heads: int, layers: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(dim, heads) for _ in range(layers))
        self.norm = LayerNorm(dim)
        up, across = torch.arange(MAX_DISTANCE + 1), torch.arange(-MAX_DISTANCE, MAX_DISTANCE + 1)
        # Heads start out preferring near patches, each at its own scale.
        slopes = 2.0 ** torch.linspace(1, -2, heads)
        self.offset_bias = nn.Parameter(-slopes[:, None] * (up[:, None] + across.abs()).flatten())

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, rows, cols, dim) to contexts of the same shape."""
        rows, cols = x.shape[1:3]
        places = torch.arange(rows * cols, device=x.device)
        up, across = (axis[:, None] - axis for axis in (places // cols, places % cols))
        offsets = up.clamp(0, MAX_DISTANCE) * (2 * MAX_DISTANCE + 1)
        offsets += across.clamp(-MAX_DISTANCE, MAX_DISTANCE) + MAX_DISTANCE
        bias = self.offset_bias.index_select(1, offsets.flatten()).view(1, -1, *up.shape)
        mask, x = bias.masked_fill(up < 0, -torch.inf), x.flatten(1, 2)
        for block in self.blocks:
            x, _ = block(x, mask)
        return self.norm(x).unflatten(1, (rows, cols))


class GridContext(Context):
    """Has one network per direction. Their outputs stand side by side, each at its own patch."""

    def __init__(
        self, latent_dim: int, dim: int, directions: int, downwards: Callable[[], nn.Module]
    ) -> None:
        """`downwards` makes a network of width `dim` whose contexts see their own row and those above."""
        super().__init__()
        self.projections, self.networks = nn.ModuleList(), nn.ModuleList()
        for _ in range(directions):
            self.projections.append(nn.Identity() if dim == latent_dim else nn.Linear(latent_dim, dim))
            self.networks.append(downwards())

    def forward(self, latent: Tensor, unused: int = 0) -> Tensor:
        """Map latents to contexts (batch, rows, cols, directions * dim).

        The last `unused` rows of each direction are left zero: in training they have no target.
        """
        contexts = []
        for direction, (project, network) in enumerate(zip(self.projections, self.networks, strict=True)):
            x = orient(project(latent), direction)
            context = network(x[:, : x.shape[1] - unused])
            contexts.append(restore(F.pad(context, (0, 0, 0, 0, 0, unused)), direction))
        return torch.cat(contexts, dim=3)


class PixelCNNContext(GridContext):
    """This is the paper's context for images: masked convolutions."""

    @classmethod
    def from_spec(cls, network: NetworkSpec, latent_dim: int) -> Self:
        """Build it from a model's settings, for latents of this width."""
        dim, layers = network.context_dim, network.context_depth
        context = cls(
            latent_dim, dim, network.directions, lambda: PixelCNN(dim, network.pixelcnn_width, layers)
        )
        context.field = layers + 1
        return context


class RowCausalContext(GridContext):
    """Has a transformer for each direction."""

    @classmethod
    def from_spec(cls, network: NetworkSpec, latent_dim: int) -> Self:
        """Build it from a model's settings, for latents of this width."""
        sizes = (network.context_dim, network.attention_heads, network.context_depth)
        return cls(latent_dim, network.context_dim, network.directions, lambda: RowCausalTransformer(*sizes))
