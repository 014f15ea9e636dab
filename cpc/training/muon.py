"""Muon (Jordan et al. 2024): momentum, made orthogonal.

Each block of up to 64 rows is made orthogonal on its own: the small image encoder learns as well so, with an
eighth of the arithmetic. torch's Muon takes no convolutions, cannot skip an update without the host, and
always computes in bf16, which most CPUs only emulate.

All the weights of a group lie end to end in one vector, and all their blocks share one iteration. So the
number of kernels grows only with the number of different shapes.
"""

from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.runtime.device import allowing_tf32
from cpc.runtime.flat import apart, end_to_end

BLOCK_ROWS = 64
MOMENTUM, NEWTON_SCHULZ_STEPS, COEFFICIENTS = 0.95, 5, (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """Steps weight matrices and filters along their orthogonalised momentum."""

    found_inf: Tensor | None = None
    """1 skips the update, as in torch's fused optimisers."""

    def __init__(self, params: Any) -> None:
        super().__init__(params, {"lr": 0.0, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        for group in self.param_groups:
            if weights := sorted((each for each in group["params"] if each.grad is not None), key=_shape):
                with allowing_tf32(weights[0].device, False):
                    self._step(weights, group["lr"], group["weight_decay"])

    def _step(self, weights: list[Any], rate: Any, decay: float) -> None:
        for weight in weights:
            if "momentum" not in self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        ahead = end_to_end([weight.grad for weight in weights], weights).float().nan_to_num_(0, 0, 0)
        applies = 1 if self.found_inf is None else 1 - self.found_inf
        # A skipped gradient may be huge, even where it is finite.
        momentum = end_to_end(momenta, weights).float().lerp_(ahead.mul_(applies), (1 - MOMENTUM) * applies)
        torch._foreach_copy_(momenta, apart(momentum, weights))
        _make_orthogonal(ahead.lerp_(momentum, MOMENTUM), [_shape(weight) for weight in weights])
        torch._foreach_add_(updates := apart(ahead, weights), weights, alpha=decay)
        ahead.mul_(rate * applies)
        torch._foreach_sub_(weights, updates)


def _shape(weight: Tensor) -> tuple[int, int]:
    return len(weight), weight.numel() // len(weight)


def _make_orthogonal(vector: Tensor, shapes: list[tuple[int, int]]) -> None:
    """In place, for matrices of sorted shapes that lie end to end."""
    counts = {shape: len(list(alike)) for shape, alike in groupby(shapes)}
    parts = vector.split([count * rows * columns for (rows, columns), count in counts.items()])
    stacks = [part.view(-1, *shape) for part, shape in zip(parts, counts, strict=True)]
    blocks = [_blocks(stack.mT if stack.shape[1] > stack.shape[2] else stack) for stack in stacks]
    sizes, side = [len(each) for each in blocks], max(each.shape[1] for each in blocks)
    squares = vector.new_zeros(sum(sizes), side, side)
    for x, square in zip(blocks, squares.split(sizes), strict=True):
        square[:, : x.shape[1], : x.shape[1]].baddbmm_(x, x.mT)
    results = []
    for stack, x, whitening in zip(stacks, blocks, _whitening(squares).split(sizes), strict=True):
        (count, rows, columns), own = stack.shape, whitening[:, : x.shape[1], : x.shape[1]]
        white = x.new_empty(x.shape).baddbmm_(own, x, beta=0, alpha=max(1, rows / columns) ** 0.5)
        white = white.view(count, -1, x.shape[2])[:, : min(rows, columns)]
        results.append((white.mT if rows > columns else white).flatten())
    torch.cat(results, out=vector)


def _blocks(wide: Tensor) -> Tensor:
    count, rows, columns = wide.shape
    blocks = -(-rows // BLOCK_ROWS)
    return (F.pad(wide, (0, 0, 0, -rows % blocks)) if rows % blocks else wide).reshape(
        count * blocks, -1, columns
    )


def _whitening(square: Tensor) -> Tensor:
    """Given `x @ x.T`, the matrix that leaves the singular values of x near 1, though not at it.

    Iterating on these small squares takes true float32, but reads x only twice.
    """
    identity = torch.eye(square.shape[1], device=square.device)
    energy = square.diagonal(0, 1, 2).sum(1).clamp_min_(1e-14)[:, None, None]
    square, whitening = square / energy, identity * energy.rsqrt()
    for remaining in reversed(range(NEWTON_SCHULZ_STEPS)):
        series = torch.add(identity, square, alpha=COEFFICIENTS[1] / COEFFICIENTS[0])
        series.baddbmm_(square, square, beta=COEFFICIENTS[0], alpha=COEFFICIENTS[2])
        whitening = series @ whitening
        if remaining:
            square = series @ square @ series
    return whitening
