"""The transformer block. Its mask alone decides what each position sees, and how far away that is."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.norms import LayerNorm

KeysValues = tuple[Tensor, Tensor]


class Block(nn.Module):
    """Applies pre-norm attention and feed-forward layers."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = LayerNorm(dim)
        self.to_qkv = nn.Linear(dim, 3 * dim)
        self.merge_heads = nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(
            LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim)
        )

    def forward(
        self, x: Tensor, mask: Tensor | None, past: KeysValues | None = None
    ) -> tuple[Tensor, KeysValues]:
        """Map x (batch, n, dim) to the same shape, and give the keys and values too.

        `past` is two of (batch, heads, m, head_dim), and `mask` is (..., n, m + n).
        """
        qkv = self.to_qkv(self.attention_norm(x)).unflatten(2, (3, self.heads, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
        if past is not None:
            keys, values = torch.cat([past[0], keys], dim=2), torch.cat([past[1], values], dim=2)
        attended = F.scaled_dot_product_attention(queries, keys, values, attn_mask=mask)
        x = x + self.merge_heads(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x), (keys, values)
