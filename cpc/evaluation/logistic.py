"""Multinomial logistic regression with an L2 penalty, fitted to convergence.

It minimises `mean cross-entropy + penalty / 2 * |W|^2` on standardised features, with a free intercept:
scikit-learn's model at `C = 1 / (penalty * rows)`. Learned features are so correlated that plain
L-BFGS needs thousands of passes, so it runs in coordinates where each class's block of the Hessian
is about the identity. With few rows for their width, all classes share one such block, which is much cheaper
to find. That changes the path, not the optimum.
"""

from collections.abc import Callable, Iterator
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
# Rounding in float32 averages out over many numbers, but would stall the line search on a few.
MOST_FLOAT64_NUMBERS = 1 << 17
ITERATIONS_PER_ROUND, MAX_ROUNDS = 15, 100
# A shared block is a rougher guide, so L-BFGS gets longer to learn the rest, and its estimate is trusted
# less.
ITERATIONS_PER_SHARED_ROUND, SHARED_CAUTION = 40, 10
CPU_CHUNK_ROWS, GPU_CHUNK_ROWS = 2048, 1 << 18
# A class's own block is estimated on this many rows per feature, if that costs at most so many passes.
HESSIAN_ROWS_PER_FEATURE, MOST_PASSES_FOR_BLOCKS, MAX_HESSIAN_NUMBERS = 12, 20, 1 << 25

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


def unit_scale(mean: Tensor, deviation: Tensor, own_unit: Tensor | None = None) -> Tensor:
    """Give the factors that standardise features, with 0 for a constant one.

    Features outside the mask `own_unit` share one factor, which gives them unit variance on average.
    """
    varies = deviation > 1e-7 * mean.abs().clamp_min(1e-20)
    if own_unit is not None and not own_unit.all():
        own_unit = own_unit.to(deviation.device)
        deviation = deviation.where(own_unit, deviation[~own_unit].square().mean().sqrt())
    return torch.where(varies, 1 / deviation, 0)


class LogisticProblem:
    """Holds training rows, prepared once for any number of penalties. Every class must occur in `labels`."""

    def __init__(
        self, features: Tensor, labels: Tensor, device: torch.device, own_unit: Tensor | None = None
    ) -> None:
        device = device if device.type == "cuda" else torch.device("cpu")  # Apple's GPUs lack float64.
        (rows, dim), self._y = features.shape, labels.to(device)
        self._chunk_rows = CPU_CHUNK_ROWS if device.type == "cpu" else GPU_CHUNK_ROWS
        chunks, counts = features.split(self._chunk_rows), self._y.bincount()
        self._mean = torch.stack([x.to(device).sum(0, dtype=torch.float64) for x in chunks]).sum(0) / rows
        variance = torch.stack([(x.to(device) - self._mean).square().sum(0) for x in chunks]).sum(0) / rows
        self._scale = unit_scale(self._mean, variance.sqrt(), own_unit)
        self._shares_block = (
            HESSIAN_ROWS_PER_FEATURE * dim**2 > 2 * MOST_PASSES_FOR_BLOCKS * rows
            or len(counts) * dim**2 > MAX_HESSIAN_NUMBERS
        )

        def standardised() -> Iterator[Tensor]:
            return ((x.to(device) - self._mean) * self._scale for x in chunks)

        # Rotating the standardised features leaves the penalty as it is.
        self._rotation, rotated = None, standardised()
        if 3 * rows < 2 * dim:  # The weights lie in the span of the rows.
            self._rotation, triangle = torch.linalg.qr(torch.cat(list(rotated)).T)
            rotated, dim = iter(triangle.T.split(self._chunk_rows)), rows
        elif not self._shares_block:  # Uncorrelated features have a diagonal that tells something.
            self._rotation = torch.linalg.eigh(sum(x.T @ x for x in rotated))[1]
            rotated = (x @ self._rotation for x in standardised())
        dtype = torch.float64 if rows * dim <= MOST_FLOAT64_NUMBERS else torch.float32
        self._x = torch.ones(rows, dim + 1, dtype=dtype, device=device)
        for x, place in zip(rotated, self._x.split(self._chunk_rows), strict=True):
            place[:, :dim] = x
        self._solution = F.pad(counts.double().log()[:, None], (dim, 0))

    def fit(self, penalty: float) -> Classifier:
        """Fit with this penalty, starting from the last fit."""
        penalties = F.pad(torch.full_like(self._solution[0, 1:], penalty), (0, 1))
        converged = any(self._descend(penalties) for _ in range(MAX_ROUNDS))
        weights = self._solution[:, :-1]
        weights = (weights if self._rotation is None else weights @ self._rotation.T) * self._scale
        return Classifier(
            weights.cpu(), (self._solution[:, -1] - weights @ self._mean).cpu(), penalty, converged
        )

    def _descend(self, penalties: Tensor) -> bool:
        """One round of L-BFGS with a fresh Hessian estimate. Returns whether it has converged."""
        to_weights, to_move = (self._shared_block if self._shares_block else self._own_blocks)(penalties)
        move, converged = torch.zeros_like(self._solution, requires_grad=True), False

        tolerance = TOLERANCE[self._x.dtype] / (SHARED_CAUTION if self._shares_block else 1)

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
            converged = float(move.grad.square().sum()) / 2 < tolerance
            if converged:
                move.grad.zero_()  # L-BFGS has no such stopping rule, but it stops at a zero gradient.
            return loss + float((penalties * solution.square()).sum()) / 2

        torch.optim.LBFGS(
            [move],
            max_iter=ITERATIONS_PER_SHARED_ROUND if self._shares_block else ITERATIONS_PER_ROUND,
            tolerance_grad=0,
            tolerance_change=1e-14,
            line_search_fn="strong_wolfe",
        ).step(evaluate)
        self._solution = moved()
        return converged

    def _own_blocks(self, penalties: Tensor) -> tuple[Transform, Transform]:
        """Multiplication by a root of the inverse of the estimated Hessian, and by that root's transpose."""
        (rows, dim), weights = self._x.shape, self._solution.to(self._x)
        curvature = self._x.new_empty(len(weights), rows)
        diagonal = torch.zeros_like(weights)
        for x, part in zip(
            self._x.split(self._chunk_rows), curvature.split(self._chunk_rows, 1), strict=True
        ):
            probabilities = (weights @ x.T).softmax(0).clamp_(1e-7, 1 - 1e-7)
            diagonal.addmm_(part.copy_(probabilities * (1 - probabilities)), x.square(), alpha=1 / rows)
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

    def _shared_block(self, penalties: Tensor) -> tuple[Transform, Transform]:
        """The same, with each row's curvature averaged over the classes."""
        (rows, dim), weights = self._x.shape, self._solution.to(self._x)
        block = self._x.new_zeros(dim, dim)
        for x in self._x.split(self._chunk_rows):
            doubt = (1 - (x @ weights.T).softmax(1).square().sum(1)) / (len(weights) - 1)
            # Rows that are classified for sure add nothing, and near the optimum they are most.
            counts = doubt >= 0.01 * doubt.mean()
            weighted = x[counts] * doubt[counts, None].clamp_min(1e-7).sqrt()
            block.addmm_(weighted.T, weighted, alpha=1 / rows)
        block = block.double()
        block.diagonal().add_(penalties + 1e-7 * block.trace())  # The last term outweighs any rounding.
        root = torch.linalg.cholesky(block).to(self._x)

        def solved(triangle: Tensor, values: Tensor, is_upper: bool) -> Tensor:
            return (
                torch.linalg.solve_triangular(triangle, values.T.to(root), upper=is_upper)
                .T.double()
                .contiguous()
            )

        return lambda move: solved(root.T, move, True), lambda gradient: solved(root, gradient, False)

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
    """Walk along PENALTIES, first to weaker ones and else to stronger, while the validation loss falls.

    A few groups on which it is sure and wrong can make the loss favour a classifier that knows nothing. So a
    step that clearly costs accuracy is not taken.
    """

    def fitted(penalty: float) -> tuple[Classifier, float, Tensor]:
        logits = (classifier := problem.fit(penalty)).logits(features)
        return classifier, float(F.cross_entropy(logits, labels)), (logits.argmax(1) == labels).double()

    start = PENALTIES.index(FIRST_PENALTY)
    best, lowest, first_hits = fitted(FIRST_PENALTY)
    for direction in (PENALTIES[start + 1 :], PENALTIES[:start][::-1]):
        for penalty in direction:
            candidate, loss, hits = fitted(penalty)
            lost = first_hits - hits
            if loss > lowest - MIN_GAIN or lost.sum() > 2 * lost.square().sum().sqrt():  # McNemar's test.
                break
            best, lowest = candidate, loss
        if best.penalty != FIRST_PENALTY:
            break
    return best
