"""Which patch of a grid predicts which. Predictions are ordered by step, direction, row and column."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.objective.negatives import Policy, choose_negatives
from encoders.errors import InputError
from encoders.networks.grid_context import orient


def grid_targets(shape: tuple[int, int], steps: range, directions: int, device: torch.device) -> list[Tensor]:
    """List for each step the targets of one image, as `row * cols + col`."""
    places = torch.arange(shape[0] * shape[1], device=device).view(1, *shape)
    turned = [orient(places, direction)[0] for direction in range(directions)]
    return [torch.cat([each[step:].flatten() for each in turned]) for step in steps]


def grid_predictions(context: Tensor, scorers: Tensor, steps: range) -> Tensor:
    """Apply scorers (directions, horizon, dim, width), and give (batch, predictions, dim)."""
    parts = context.chunk(len(scorers), dim=3)
    # With rows first, the rows that a step needs are one contiguous matrix.
    turned = [orient(part, direction).transpose(0, 1).contiguous() for direction, part in enumerate(parts)]
    weights = [each.unbind() for each in scorers]
    predictions = [
        F.linear(rows[: max(0, len(rows) - step)], own[index]).transpose(0, 1).flatten(1, 2)
        for index, step in enumerate(steps)
        for rows, own in zip(turned, weights, strict=True)
    ]
    return torch.cat(predictions, dim=1)


def choose_grid_negatives(
    policy: Policy,
    sample: int | None,
    shape: tuple[int, int, int],
    steps: range,
    directions: int,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Do as `choose_negatives`, for a (batch, rows, cols) grid. `row` gives a list per row of predictions."""
    batch, rows, cols = shape
    if policy != "row":
        return choose_negatives(policy, sample, np.full(batch, rows * cols), rows * cols, groups, rng)
    if directions > 2 and rows != cols:
        raise InputError(f"Negatives from the row need a square grid to predict sideways, not {rows}x{cols}.")
    targets = torch.cat(grid_targets((rows, cols), steps, directions, torch.device("cpu"))).numpy()
    lines = (np.arange(batch)[:, None] * rows * cols + targets).reshape(-1, cols)
    return lines.flatten()[choose_negatives("recording", sample, np.full(len(lines), cols), cols, None, rng)]
