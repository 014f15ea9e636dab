"""Muon (Jordan et al. 2024): momentum, made orthogonal.

Each block of up to 64 rows is made orthogonal on its own: the small image encoder learns as well so, with an
eighth of the arithmetic. torch's Muon takes no convolutions, cannot skip an update without the host, and
always computes in bf16, which most CPUs only emulate.
"""

from collections import defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.device import allowing_tf32

BLOCK_ROWS = 64
MOMENTUM, NEWTON_SCHULZ_STEPS, COEFFICIENTS = 0.95, 5, (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    found_inf: Tensor | None = None
    """1 skips the update, as in torch's fused optimisers."""

    def __init__(self, params: Any) -> None:
        super().__init__(params, {"lr": 0.0, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                with allowing_tf32(weights[0].device, False):
                    self._step_alike(weights, group["lr"], group["weight_decay"])

    def _step_alike(self, weights: list[Any], rate: Tensor | float, decay: float) -> None:
        applies = 1 if self.found_inf is None else 1 - self.found_inf
        ahead = []
        for weight in weights:
            if "momentum" not in (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            gradient = weight.grad.nan_to_num_(0, 0, 0).mul_(applies)
            state["momentum"].lerp_(gradient, (1 - MOMENTUM) * applies)
            ahead.append(gradient.lerp_(state["momentum"], MOMENTUM))
        x = torch.stack([each.flatten(1) for each in ahead]).float()
        rows, columns = x.shape[1:]
        updates = _orthogonal(x.mT).mT * (rows / columns) ** 0.5 if rows > columns else _orthogonal(x)
        for weight, update in zip(weights, updates, strict=True):
            weight.sub_(
                update.reshape(weight.shape).to(weight).add_(weight, alpha=decay).mul_(rate * applies)
            )


def _orthogonal(x: Tensor) -> Tensor:
    """Of wide matrices. It leaves their singular values near 1, not at it.

    The iteration runs on the small squares `x @ x.T`, which takes true float32, and reads x only twice.
    """
    count, rows, columns = x.shape
    blocks = -(-rows // BLOCK_ROWS)
    x = (F.pad(x, (0, 0, 0, -rows % blocks)) if rows % blocks else x).reshape(count * blocks, -1, columns)
    square, identity = x @ x.mT, torch.eye(x.shape[1], device=x.device)
    energy = (square * identity).sum((1, 2), keepdim=True).clamp_min(1e-14)
    square, whitening = square / energy, identity * energy.rsqrt()
    for _ in range(NEWTON_SCHULZ_STEPS):
        series = torch.baddbmm(square, square, square, beta=COEFFICIENTS[1], alpha=COEFFICIENTS[2])
        series.add_(identity, alpha=COEFFICIENTS[0])
        square, whitening = series @ square @ series, series @ whitening
    return (whitening @ x).view(count, -1, columns)[:, :rows]
