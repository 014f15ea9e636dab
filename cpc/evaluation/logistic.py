"""Multinomial logistic regression with an L2 penalty, fitted to convergence.

It minimises `mean cross-entropy + penalty / 2 * |W|^2` on standardised features, with a free intercept:
scikit-learn's model at `C = 1 / (penalty * rows)`. Learned features are so correlated that plain
L-BFGS needs thousands of passes, so it runs in coordinates where each class's block of the Hessian
is about the identity. That changes the path, not the optimum.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

PENALTIES = tuple(10.0**exponent for exponent in range(2, -8, -1))
FIRST_PENALTY = 1e-3
# A smaller gain in validation loss, in nats, does not justify another penalty.
MIN_GAIN = 1e-3
# Converged: the estimated distance from the lowest loss, in nats, is below this.
TOLERANCE = {torch.float32: 3e-7, torch.float64: 1e-10}
ITERATIONS_PER_ROUND, MAX_ROUNDS = 15, 100
CPU_CHUNK_ROWS, GPU_CHUNK_ROWS = 2048, 1 << 18
# Each Hessian block is estimated on this many rows per feature. Past the limit, only its diagonal is.
HESSIAN_ROWS_PER_FEATURE, MAX_HESSIAN_NUMBERS = 12, 1 << 25

Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Classifier:
    """Holds a fitted linear classifier."""

    weights: Tensor
    """(classes, dim), for features as they are."""
    intercept: Tensor
    penalty: float
    converged: bool | None
    """None for a solver that runs a fixed number of steps."""

    @property
    def classes(self) -> int:
        """This is the number of classes."""
        return len(self.intercept)

    def logits(self, features: Tensor) -> Tensor:
        """Map features (rows, dim) to logits (rows, classes)."""
        chunks = features.split(CPU_CHUNK_ROWS)
        return torch.cat([F.linear(x.double(), self.weights, self.intercept) for x in chunks])


class LogisticProblem:
    """Holds training rows, prepared once for any number of penalties. Every class must occur in `labels`."""

    def __init__(self, features: Tensor, labels: Tensor, device: torch.device) -> None:
        device = device if device.type == "cuda" else torch.device("cpu")  # Apple's GPUs lack float64.
        rows, dim = features.shape
        self._chunk_rows = CPU_CHUNK_ROWS if device.type == "cpu" else GPU_CHUNK_ROWS
        chunks = features.split(self._chunk_rows)
        self._mean = torch.stack([x.to(device).double().sum(0) for x in chunks]).sum(0) / rows
        covariance = self._mean.new_zeros(dim, dim)
        for x in chunks:
            centred = x.to(device) - self._mean
            covariance.addmm_(centred.T, centred, alpha=1 / rows)
        deviation = covariance.diagonal().sqrt()
        scale = torch.where(deviation > 1e-7 * self._mean.abs().clamp_min(1e-20), 1 / deviation, 0)
        # Rotating the standardised features leaves the penalty as it is, and makes them uncorrelated.
        self._projection = scale[:, None] * torch.linalg.eigh(covariance * scale * scale[:, None])[1]
        # Rounding in float32 averages out over many rows, but would stall the line search on a few.
        dtype = torch.float64 if rows <= CPU_CHUNK_ROWS else torch.float32
        self._x, self._y = torch.ones(rows, dim + 1, dtype=dtype, device=device), labels.to(device)
        for x, rotated in zip(chunks, self._x.split(self._chunk_rows), strict=True):
            rotated[:, :dim] = (x.to(device) - self._mean) @ self._projection
        self._solution = F.pad(self._y.bincount().double().log()[:, None], (dim, 0))

    def fit(self, penalty: float) -> Classifier:
        """Fit with this penalty, starting from the last fit."""
        penalties = F.pad(torch.full_like(self._mean, penalty), (0, 1))
        converged = any(self._descend(penalties) for _ in range(MAX_ROUNDS))
        weights = self._solution[:, :-1] @ self._projection.T
        return Classifier(
            weights.cpu(), (self._solution[:, -1] - weights @ self._mean).cpu(), penalty, converged
        )

    def _descend(self, penalties: Tensor) -> bool:
        """One round of L-BFGS with a fresh Hessian estimate. Returns whether it has converged."""
        to_weights, to_move = self._preconditioner(penalties)
        move, converged = torch.zeros_like(self._solution, requires_grad=True), False

        def moved() -> Tensor:
            # Adding one vector to every class changes no prediction, so only the penalty would resist it.
            change = to_weights(move.detach())
            return self._solution + change - change.mean(0)

        def evaluate() -> float:
            nonlocal converged
            solution = moved()
            loss, gradient = self._loss_and_gradient(solution)
            gradient += penalties * solution
            move.grad = to_move(gradient - gradient.mean(0))
            converged = float(move.grad.square().sum()) / 2 < TOLERANCE[self._x.dtype]
            if converged:
                move.grad.zero_()  # L-BFGS has no such stopping rule, but it stops at a zero gradient.
            return loss + float((penalties * solution.square()).sum()) / 2

        torch.optim.LBFGS(
            [move],
            max_iter=ITERATIONS_PER_ROUND,
            tolerance_grad=0,
            tolerance_change=1e-14,
            line_search_fn="strong_wolfe",
        ).step(evaluate)
        self._solution = moved()
        return converged

    def _preconditioner(self, penalties: Tensor) -> tuple[Transform, Transform]:
        """Multiplication by a root of the inverse of the estimated Hessian, and by that root's transpose."""
        (rows, dim), weights = self._x.shape, self._solution.to(self._x)
        curvature = self._x.new_empty(len(weights), rows)
        diagonal = torch.zeros_like(weights)
        for x, part in zip(
            self._x.split(self._chunk_rows), curvature.split(self._chunk_rows, 1), strict=True
        ):
            probabilities = (weights @ x.T).softmax(0).clamp_(1e-7, 1 - 1e-7)
            diagonal.addmm_(part.copy_(probabilities * (1 - probabilities)), x.square(), alpha=1 / rows)
        if weights.numel() * dim > MAX_HESSIAN_NUMBERS or rows < dim:
            scale = (diagonal + penalties).rsqrt()
            return scale.mul, scale.mul

        # Few rows are in doubt about any one class, so rows are sampled in proportion to their curvature.
        count = min(HESSIAN_ROWS_PER_FEATURE * dim, 4 * rows)
        quantiles = (torch.arange(count, device=weights.device) + 0.5) / count
        blocks = penalties.new_empty(len(weights), dim, dim)
        for block, row_curvatures in zip(blocks, curvature, strict=True):
            mass = row_curvatures.double().cumsum(0)
            sample = self._x[torch.searchsorted(mass, quantiles * mass[-1])]
            block.copy_(sample.T @ sample).mul_(mass[-1] / count / rows)
        # A little of the exact diagonal covers the directions that the sample missed.
        blocks.diagonal(dim1=1, dim2=2).mul_(1.001).add_(0.01 * diagonal + penalties)
        identity = torch.eye(dim, dtype=blocks.dtype, device=blocks.device)
        root = torch.linalg.solve_triangular(torch.linalg.cholesky(blocks), identity, upper=False)
        return lambda move: (move[:, None] @ root)[:, 0], lambda gradient: (root @ gradient[..., None])[
            ..., 0
        ]

    def _loss_and_gradient(self, solution: Tensor) -> tuple[float, Tensor]:
        weights = solution.to(self._x)
        losses, gradient = [], torch.zeros_like(weights)
        for x, y in zip(
            self._x.split(self._chunk_rows), self._y[None].split(self._chunk_rows, 1), strict=True
        ):
            log_probabilities = (weights @ x.T).log_softmax(0)
            losses.append(log_probabilities.gather(0, y))
            # The floor keeps denormal numbers, which are slow, out of the product.
            gradient.addmm_(log_probabilities.clamp_min_(-40).exp_().scatter_(0, y, losses[-1].expm1()), x)
        return -float(torch.cat(losses, 1).double().mean()), gradient.double() / len(self._y)


def fit_with_validation(problem: LogisticProblem, features: Tensor, labels: Tensor) -> Classifier:
    """Walk along PENALTIES, first to weaker ones and else to stronger, while the validation loss falls."""
    start = PENALTIES.index(FIRST_PENALTY)
    best = problem.fit(FIRST_PENALTY)
    lowest = float(F.cross_entropy(best.logits(features), labels))
    for direction in (PENALTIES[start + 1 :], PENALTIES[:start][::-1]):
        for penalty in direction:
            candidate = problem.fit(penalty)
            loss = float(F.cross_entropy(candidate.logits(features), labels))
            if loss > lowest - MIN_GAIN:
                break
            best, lowest = candidate, loss
        if best.penalty != FIRST_PENALTY:
            break
    return best
