"""Many frames or patches as one vector.

The name of a pooling over time lists its statistics, which stand side by side: `mean-std-max` is the mean,
the deviation and the maximum of each feature. `2x2` joins the means of a grid's quarters.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

POOLS_OVER_TIME = ("mean", "mean-std", "mean-max", "mean-std-max")


def statistics_of(pool: str) -> list[str]:
    """List what a pooling takes of a sequence. Under any other, frames are final, and their mean stands."""
    return pool.split("-") if pool in POOLS_OVER_TIME else ["mean"]


def pool_pieces(pieces: Iterable[Tensor], pool: str) -> Tensor:
    """Pool all frames of one recording, which comes in pieces (frames, dim), in constant memory."""
    total, count, highest = torch.zeros((), dtype=torch.float64), 0, torch.tensor(-torch.inf)
    for piece in filter(len, pieces):
        mean = piece.mean(0)
        terms = [mean.double()]
        if "std" in pool:  # About its own mean, a piece's squares are small enough for float32.
            terms.append((piece - mean).square_().mean(0) + terms[0].square())
        total, count = total + len(piece) * torch.cat(terms), count + len(piece)
        highest = piece.amax(0).maximum(highest) if "max" in pool else highest
    return _joined(total / count, highest, pool).to(piece.dtype)


def pool_segments(frames: Tensor, segments: Tensor, count: int, pool: str) -> Tensor:
    """Pool (frames, dim) into `count` vectors. `segments` gives each frame's vector, or -1 for none."""
    terms, places = _terms(frames, pool), segments.long().to(frames.device) + 1
    sums = terms.new_zeros(count + 1, terms.shape[1]).index_add(0, places, terms)
    highest = frames.new_full((count + 1, frames.shape[1]), -torch.inf)
    if "max" in pool:
        highest = highest.scatter_reduce(0, places[:, None].expand_as(frames), frames, "amax")
    means = sums[1:] / places.bincount(minlength=count + 1)[1:, None]
    return _joined(means, highest[1:], pool).to(frames.dtype)


def pool_padded(frames: Tensor, counts: Tensor, pool: str) -> Tensor:
    """Pool the first `counts` frames of each item of (batch, frames, dim)."""
    items = torch.where(
        torch.arange(frames.shape[1]) < counts[:, None], torch.arange(len(frames))[:, None], -1
    )
    return pool_segments(frames.flatten(0, 1), items.flatten(), len(frames), pool)


def pool_portably(frames: Tensor, statistics: Iterable[str]) -> Tensor:
    """Pool all of (batch, frames, dim) in operations that ONNX has. The statistics may also name `min`."""
    deviation = (frames - frames.mean(1, keepdim=True)).square().mean(1).sqrt()
    found = {"mean": frames.mean(1), "std": deviation, "min": frames.amin(1), "max": frames.amax(1)}
    return torch.cat([found[name] for name in statistics], 1)


def pool_grid(grid: Tensor, pool: str | None) -> Tensor:
    """Pool (batch, rows, cols, dim) into (batch, dim), or (batch, 4 * dim).

    An odd middle is in both halves.
    """
    if pool == "2x2":
        return F.adaptive_avg_pool2d(grid.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1).flatten(1)
    return grid.mean((1, 2)) if pool == "mean" else grid


def _terms(frames: Tensor, pool: str) -> Tensor:
    """What is averaged. The variance is a difference of two means, which needs float64."""
    if "std" not in pool:
        return frames
    exact = frames if frames.is_mps else frames.double()
    return torch.cat([exact, exact.square()], -1)


def _joined(means: Tensor, highest: Tensor, pool: str) -> Tensor:
    parts = [means]
    if "std" in pool:
        mean, square = means.chunk(2, -1)
        parts = [mean, (square - mean.square()).clamp_min(1e-16).sqrt()]  # The root of 0 has no gradient.
    return torch.cat([*parts, highest.to(means)] if "max" in pool else parts, -1)
