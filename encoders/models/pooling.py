"""Many frames or patches as one vector: their `mean`, that with their deviation (`mean-std`), or `2x2`."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor


def pool_pieces(pieces: Iterable[Tensor], pool: str) -> Tensor:
    """Pool all frames of one recording, which comes in pieces (frames, dim), in constant memory."""
    total, count = torch.zeros((), dtype=torch.float64), 0
    for piece in pieces:
        total, count = total + _terms(piece, pool).sum(0, dtype=torch.float64), count + len(piece)
    return _from_means(total / count, pool).to(piece.dtype)


def pool_segments(frames: Tensor, segments: Tensor, count: int, pool: str) -> Tensor:
    """Pool (frames, dim) into `count` vectors. `segments` gives each frame's vector, or -1 for none."""
    terms, places = _terms(frames, pool), segments.long().to(frames.device) + 1
    sums = terms.new_zeros(count + 1, terms.shape[1]).index_add(0, places, terms)
    return _from_means(sums[1:] / places.bincount(minlength=count + 1)[1:, None], pool).to(frames.dtype)


def pool_grid(grid: Tensor, pool: str | None) -> Tensor:
    """Pool (batch, rows, cols, dim) into (batch, dim), or (batch, 4 * dim).

    An odd middle is in both halves.
    """
    if pool == "2x2":
        return F.adaptive_avg_pool2d(grid.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1).flatten(1)
    return grid.mean((1, 2)) if pool == "mean" else grid


def _terms(frames: Tensor, pool: str) -> Tensor:
    """What is averaged. The variance is a difference of two means, which needs float64."""
    if pool != "mean-std":
        return frames
    exact = frames if frames.is_mps else frames.double()
    return torch.cat([exact, exact.square()], -1)


def _from_means(means: Tensor, pool: str) -> Tensor:
    if pool != "mean-std":
        return means
    mean, square = means.chunk(2, -1)
    # The root of 0 has no gradient.
    return torch.cat([mean, (square - mean.square()).clamp_min(1e-16).sqrt()], -1)
