"""What calling a model returns."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Output(NamedTuple):
    """Holds both layers of a batch, and the valid length of each item."""

    latent: Tensor
    """(batch, frames, latent_dim), zero past each length; for images, (batch, rows, cols, latent_dim)."""
    context: Tensor
    """The same shape, with context_dim."""
    lengths: Tensor
    """(batch,) counts of frames, or of rows."""


def joined(pieces: Iterable[Tensor]) -> Tensor:
    """Join pieces (frames, dim) as torch.cat does, but without holding them and the result at once."""
    content = bytearray()
    for piece in pieces:
        content += piece.contiguous().view(-1).view(torch.uint8).numpy().data
    return torch.frombuffer(content, dtype=piece.dtype).view(-1, piece.shape[1])
