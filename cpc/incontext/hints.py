"""Closed-form answers for a network to weigh and correct. They make it independent of the features' width.

Rows are ordered labelled first. A labelled row's hints leave that row out, so they look like a query's.
"""

from typing import NamedTuple

import torch
from torch import Tensor

CLASS_PENALTIES = (0.2, 3.0)
PER_KERNEL, CALIBRATED_RIDGE = 13 + len(CLASS_PENALTIES), 6 + len(CLASS_PENALTIES)
# Of the kernels for regression, beside the linear one, where a usual row has unit length.
LENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0)
NOISE_RATIOS = tuple(10 ** (half / 2) for half in range(-7, 3))
PER_ROW = 4 * (len(LENGTHS) + 1) + 1


def class_hints(x: Tensor, members: Tensor) -> Tensor:
    """Compute the hints (tasks, rows, classes, hints) of x (tasks, rows, dim).

    `members` is one-hot, of shape (tasks, labelled, classes).
    """
    labelled, squares = members.shape[1], x.square().sum(2)
    size = squares[:, :labelled].mean(1)[:, None, None] + 1e-12
    products, squares = x @ x[:, :labelled].mT / size, squares[..., None] / size
    itself = torch.eye(x.shape[1], labelled, device=x.device, dtype=x.dtype)
    own, among = itself @ members, products[:, :labelled]
    counts, sums = members.sum(1, keepdim=True) - own, products @ members
    norms = (members * sums[:, :labelled]).sum(1, keepdim=True) - own * (2 * sums - squares)
    sums, divisor = sums - own * squares, counts.clamp_min(1)
    # How much unrelated rows resemble each other by chance.
    unrelated = 1 - members @ members.mT
    chance = (((among.square() * unrelated).sum((1, 2)) + 0.01) / (unrelated.sum((1, 2)) + 1)).sqrt()[
        :, None, None
    ]
    nearest = (products[..., None] - 9 * (1 - members[:, None] + itself[..., None])).amax(2) * (counts > 0)
    scores = [2 * sums / divisor, sums / divisor / chance, nearest / chance / 2]
    for penalty in CLASS_PENALTIES:
        inverse = torch.linalg.inv(among + penalty * itself[:labelled])
        weights = inverse @ members
        left_out = members - weights / inverse.diagonal(dim1=1, dim2=2)[..., None]
        scores.append((2 + penalty) * torch.cat([left_out, products[:, labelled:] @ weights], 1))
    # The rows whose class has another one tell how far each score may be trusted.
    judged = members * (counts[:, :labelled] > 0)
    calibrated = [part for each in (scores[0], scores[3]) for part in _calibrated(each, judged)]
    others = (*calibrated, norms / divisor.square(), squares, chance.log() + 1, size.log())
    return torch.stack([*scores, *(each.expand_as(sums) for each in others)], 3)


def _calibrated(scores: Tensor, judged: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Log probabilities at the posterior mean of the sharpness, its logarithm, and the mean loss there."""
    logs = torch.linspace(-2, 3, 11).to(scores)
    fits = ((logs.exp()[:, None, None, None] * scores[:, : judged.shape[1]]).log_softmax(3) * judged).sum(
        (2, 3)
    )
    weights = (fits - (logs[:, None] - 0.75).square() / 2).softmax(0)
    sharpness, loss = (
        (logs @ weights)[:, None, None],
        (weights * fits).sum(0) / judged.sum((1, 2)).clamp_min(1),
    )
    return (sharpness.exp() * scores).log_softmax(2).clamp_min(-10) / 2, sharpness, loss[:, None, None]


class Regression(NamedTuple):
    """Holds a closed-form prediction for every row, and the hints behind it."""

    centre: Tensor
    scale: Tensor
    """Both are (tasks, rows): a mixture of Gaussian processes, weighted by their evidence."""
    hints: Tensor
    """(tasks, rows, hints)."""


def regression_hints(x: Tensor, y: Tensor, has_intercept: bool = True) -> Regression:
    """Compute the hints of x (tasks, rows, dim) and y (tasks, labelled). No hint depends on the unit of y."""
    labelled, mean = y.shape[1], y.mean(1, keepdim=True) * has_intercept
    deviation = torch.maximum((y - mean).square().mean(1, keepdim=True).sqrt(), 1e-6 * mean.abs() + 1e-12)
    y, squares, products = (
        ((y - mean) / deviation)[:, None, :, None],
        x.square().sum(2),
        x @ x[:, :labelled].mT,
    )
    distances = (squares[..., None] + squares[:, None, :labelled] - 2 * products).clamp_min(0)
    kernels = has_intercept + torch.stack(
        [products, *((-distances / (2 * each**2)).exp() for each in LENGTHS)], 1
    )
    priors = has_intercept + torch.stack([squares, *[torch.ones_like(squares)] * len(LENGTHS)], 1)
    values, vectors = torch.linalg.eigh(kernels[:, :, :labelled].cpu())  # A GPU is slow at many small ones.
    values, vectors, noises = values.to(x).clamp_min(0), vectors.to(x), x.new_tensor(NOISE_RATIOS)
    inverses, aligned, towards = (
        1 / (values[..., None] + noises),
        vectors.mT @ y,
        kernels[:, :, labelled:] @ vectors,
    )
    precisions = vectors.square() @ inverses
    # From here on: (tasks, kernels, rows, noises).
    means = torch.cat([y - vectors @ (aligned * inverses) / precisions, towards @ (aligned * inverses)], 2)
    unknown = (priors[:, :, labelled:, None] - towards.square() @ inverses).clamp_min(0) + noises
    misfit = (aligned.square() * inverses).sum(2, keepdim=True) + 1e-3
    variances = torch.cat([1 / precisions, unknown], 2) * misfit / labelled
    evidence = (inverses.log().sum(2, keepdim=True) - labelled * misfit.log()) / 2

    within, between = evidence.softmax(3), evidence.logsumexp(3).softmax(1)
    centres = (within * means).sum(3)
    spreads = (within * (variances + (means - centres[..., None]).square())).sum(3)
    centre = (between * centres).sum(1, keepdim=True)
    scale = (between * (spreads + (centres - centre).square())).sum(1, keepdim=True).sqrt()
    noise = (within * noises.log()).sum(3) / 4
    parts = [((centres - centre) / scale).asinh(), (spreads.sqrt() / scale).log(), between, noise]
    hints = torch.cat([*(each.expand_as(centres) for each in parts), scale.log()], 1).mT
    return Regression(mean + deviation * centre[:, 0], deviation * scale[:, 0], hints)
