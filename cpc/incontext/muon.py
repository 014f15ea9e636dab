"""Muon: momentum, made orthogonal. torch's works matrix by matrix in bf16, which most CPUs only emulate."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM, NEWTON_SCHULZ_STEPS, COEFFICIENTS = 0.95, 5, (3.4445, -4.775, 2.0315)


class Muon:
    def __init__(self, matrices: Iterable[Tensor]) -> None:
        self._by_shape = defaultdict[torch.Size, list[Tensor]](list)
        for matrix in matrices:
            self._by_shape[matrix.shape].append(matrix)
        self._momenta = {shape: torch.zeros_like(torch.stack(own)) for shape, own in self._by_shape.items()}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for shape, matrices in self._by_shape.items():
            gradients = torch.stack([matrix.grad for matrix in matrices if matrix.grad is not None])
            ahead = gradients + MOMENTUM * self._momenta[shape].mul_(MOMENTUM).add_(gradients)
            updates = _orthogonal(ahead.mT).mT if shape[0] > shape[1] else _orthogonal(ahead)
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.sub_(update, alpha=rate * max(1, shape[0] / shape[1]) ** 0.5)


def _orthogonal(x: Tensor) -> Tensor:
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        square = x @ x.mT
        x = COEFFICIENTS[0] * x + (COEFFICIENTS[1] * square + COEFFICIENTS[2] * square @ square) @ x
    return x
