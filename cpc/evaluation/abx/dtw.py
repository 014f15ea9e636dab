"""Dynamic time warping of many short pairs at once."""

import math

import numpy as np
import torch
from torch import Tensor

# Pairs per batch: the frames that are gathered should fit a CPU's cache, and a table's rows be long.
GATHERED_NUMBERS, TABLE_NUMBERS = 1 << 20, 1 << 22


def warped_distances(frames: Tensor, spans: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Give the mean angle / pi on the best path, for pairs of spans (first, count) of unit vectors."""
    lengths = spans[pairs, 1]
    # The distance is symmetric, so the shorter goes first, and pairs of one shape share a batch.
    pairs = np.where(lengths[:, :1] <= lengths[:, 1:], pairs, pairs[:, ::-1])
    shapes = lengths.min(1) * (lengths.max() + 1) + lengths.max(1)
    order, distances = np.argsort(shapes, kind="stable"), np.empty(len(pairs), np.float32)
    for alike in np.split(order, np.flatnonzero(np.diff(shapes[order])) + 1):
        rows, columns = spans[pairs[alike[0]], 1].tolist()
        for batch in np.array_split(
            alike, min(len(alike), math.ceil(len(alike) * rows * columns / TABLE_NUMBERS))
        ):
            distances[batch] = _warp(_angles(frames, torch.from_numpy(spans[pairs[batch], 0]), rows, columns))
    return distances


def _angles(frames: Tensor, starts: Tensor, rows: int, columns: int) -> Tensor:
    """(rows, columns, pairs)."""
    cosines = frames.new_empty(len(starts), rows, columns)
    size = max(1, GATHERED_NUMBERS // ((rows + columns) * frames.shape[1]))
    for some, out in zip(starts.split(size), cosines.split(size), strict=True):
        first, second = (
            frames.index_select(0, (some[:, side, None] + torch.arange(count)).flatten()).view(
                len(some), count, -1
            )
            for side, count in enumerate((rows, columns))
        )
        torch.bmm(first, second.mT, out=out)
    return cosines.clamp_(-1, 1).acos_().div_(math.pi).permute(1, 2, 0)


def _warp(costs: Tensor) -> np.ndarray:
    """The cells of an anti-diagonal do not depend on each other, and in the flat table they are a slice."""
    rows, columns, pairs = costs.shape
    table = np.full((rows + 1, columns + 1, pairs), np.inf, np.float32)
    table[0, 0], table[1:, 1:] = 0, costs.numpy()
    total = table.reshape(-1, pairs)
    steps = np.zeros(total.shape, np.int32)
    for diagonal in range(2, rows + columns + 1):
        first, last = (
            row * columns + diagonal for row in (max(1, diagonal - columns), min(rows, diagonal - 1))
        )
        own, left, up, corner = (
            slice(first - back, last - back + 1, columns) for back in (0, 1, columns + 1, columns + 2)
        )
        side = np.minimum(total[left], total[up])
        side_steps = np.where(total[left] <= total[up], steps[left], steps[up])
        steps[own] = 1 + np.where(total[corner] <= side, steps[corner], side_steps)
        total[own] += np.minimum(total[corner], side)
    return np.asarray(total[-1] / steps[-1])
