"""What every model returns, and the arguments that every `embed` takes."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from encoders.errors import InputError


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


def pooled(pieces: Iterable[Tensor], pool: str) -> Tensor:
    """The frames' `mean`, or for `mean-std` that followed by their deviation."""
    if pool == "mean":
        return mean_of(pieces)
    pieces = iter(pieces)
    first = next(pieces)
    moments = mean_of(with_squares(piece) for piece in itertools.chain([first], pieces))
    return from_moments(moments).to(first.dtype)


def with_squares(frames: Tensor) -> Tensor:
    return torch.cat([frames.double(), frames.double().square()], -1)


def from_moments(moments: Tensor) -> Tensor:
    """A mean of `with_squares` as the mean and the deviation."""
    mean, square = moments.chunk(2, -1)
    return torch.cat([mean, (square - mean.square()).clamp_min(0).sqrt()], -1)


def require_layer_and_pool(layer: str, pool: str | None, pools: tuple[str, ...]) -> None:
    if layer not in ("context", "latent"):
        raise InputError(f"layer must be 'context' or 'latent', not {layer!r}.")
    if pool is not None and pool not in pools:
        raise InputError(f"pool must be {' or '.join(map(repr, pools))}, not {pool!r}.")
