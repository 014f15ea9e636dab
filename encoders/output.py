"""What every model returns, and the arguments that every `embed` takes."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from encoders.errors import InputError

Layer = Literal["context", "latent"]


class Output(NamedTuple):
    latent: Tensor
    """(batch, frames, latent_dim), zero past each length; for images, (batch, rows, cols, latent_dim)."""
    context: Tensor
    """The same shape, with context_dim."""
    lengths: Tensor
    """(batch,) counts of frames, or of rows."""


def joined(pieces: Iterable[Tensor]) -> Tensor:
    """As torch.cat, but without holding the pieces and the result at once."""
    content = bytearray()
    for piece in pieces:
        content += piece.contiguous().view(-1).view(torch.uint8).numpy().data
    return torch.frombuffer(content, dtype=piece.dtype).view(-1, piece.shape[1])


def mean_of(pieces: Iterable[Tensor]) -> Tensor:
    total, count = torch.zeros((), dtype=torch.float64), 0
    for piece in pieces:
        total, count = total + piece.sum(0, dtype=torch.float64), count + len(piece)
    return (total / count).to(piece.dtype)


def require_layer_and_pool(layer: str, pool: str | None, pools: tuple[str, ...]) -> None:
    if layer not in ("context", "latent"):
        raise InputError(f"layer must be 'context' or 'latent', not {layer!r}.")
    if pool is not None and pool not in pools:
        raise InputError(f"pool must be {' or '.join(map(repr, pools))}, not {pool!r}.")
