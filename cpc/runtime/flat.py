"""Many tensors as one vector, so that one kernel or one collective serves them all."""

import torch
from torch import Tensor


def end_to_end(tensors: list[Tensor], weights: list[Tensor]) -> Tensor:
    """Join tensors into a vector. Each has its weight's shape, and is laid out as that is, rows first."""
    pairs = zip(tensors, weights, strict=True)
    return torch.cat([each.permute(_memory_order(weight)).flatten() for each, weight in pairs])


def apart(vector: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """Cut a vector into views with the weights' own strides, which torch's kernels for lists need."""
    views = []
    for part, weight in zip(vector.split([each.numel() for each in weights]), weights, strict=True):
        order = _memory_order(weight)
        views.append(part.view([weight.shape[axis] for axis in order]).movedim([*range(len(order))], order))
    return views


def _memory_order(weight: Tensor) -> list[int]:
    return sorted(range(weight.ndim), key=lambda axis: (axis > 0, -weight.stride()[axis]))
