"""Tasks drawn from a prior. In a batch, all have the same numbers of rows and classes."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.incontext.config import HeadSpec

QUERIES, HIDDEN_UNITS = 20, 8
# All are log-uniform. Gaussian classes have means of deviation SPREADS, and rows of CLASS_NOISES around them.
SPREADS, CLASS_NOISES, NOISES, GP_LENGTHS = (0.5, 2.0), (0.5, 2.0), (0.1, 1.0), (0.5, 2.0)
# A run's features are wide, but vary in few directions. A set head cannot tell the two apart.
WIDE_DIM, CANDIDATES = 64, 400
# Of teachers: how surely they label, and the powers of a component's length and of its random weight.
TEACHER_SHARPNESS, WHITENING, UNEVENNESS, MOST_PARTS = (1.5, 60.0), (0.5, 1.0), (0.2, 1.0), 2
# Of all clusters to those that are classes of the task. The rest leave gaps, as real classes have.
CLUSTERS_A_CLASS = (1.5, 4.0)


class Tasks(NamedTuple):
    """Holds a batch of tasks: x (tasks, rows, dim) and y (tasks, rows), with the labelled rows first."""

    x: Tensor
    y: Tensor
    labelled: int
    exact: Tensor
    """y without its noise."""


class Prior:
    """Draws tasks.

    `embeddings` are as the head sees them. `is_wide` draws inputs like a run's, and not from N(0, I).
    """

    def __init__(
        self, spec: HeadSpec, seed: int, embeddings: Tensor | None = None, is_wide: bool = False
    ) -> None:
        self.spec, self._is_wide, self._generator = spec, is_wide, torch.Generator().manual_seed(seed)
        self._embeddings = embeddings
        if embeddings is not None:
            left, lengths, _ = torch.linalg.svd(embeddings - embeddings.mean(0), full_matrices=False)
            self._components, self._lengths = (
                left[:, :WIDE_DIM] * len(left) ** 0.5,
                lengths[:WIDE_DIM] / lengths[0],
            )

    def draw(self, tasks: int, labelled: int | None = None, classes: int | None = None) -> Tasks:
        """Draw a batch of tasks, and any of its sizes that is not given.

        Given `classes` share the labelled rows evenly.
        """
        spec = self.spec
        if spec.task == "classes":
            return self._classes(tasks, labelled, classes)
        if spec.architecture == "causal" and labelled is None:
            return self._regression(tasks, spec.max_rows, 1)
        return self._regression(
            tasks, labelled or round(float(self._between((2.6, spec.max_rows + 0.4)))), QUERIES
        )

    def _regression(self, tasks: int, labelled: int, queries: int) -> Tasks:
        spec, rows = self.spec, labelled + queries
        if self._embeddings is not None:
            chosen = torch.rand(tasks, len(self._embeddings), generator=self._generator).topk(rows).indices
            x, view = self._embeddings[chosen], self._views(chosen)
        else:
            x = self._inputs(tasks, rows)
            view = x if self._is_wide else x / spec.dim**0.5
        if spec.prior == "linear":
            exact = (x @ self._normal(tasks, x.shape[2], 1))[..., 0]
        elif spec.prior == "gp":
            kernel = (
                -torch.cdist(view, view).double().square() / (2 * self._between(GP_LENGTHS, tasks, 1, 1) ** 2)
            ).exp()
            root = torch.linalg.cholesky(kernel + 1e-5 * torch.eye(rows)).float()
            exact = (root @ self._normal(tasks, rows, 1))[..., 0]
        else:
            exact = self._network(view, 1)[..., 0]
        noise = spec.noise_deviation or self._between(NOISES, tasks, 1)
        return Tasks(x, exact + noise * self._normal(tasks, rows), labelled, exact)

    def _classes(self, tasks: int, labelled: int | None, classes: int | None) -> Tasks:
        spec, is_even = self.spec, classes is not None or bool(self._between((1, 8)) > 1.7)
        classes = classes or int(
            torch.randint(2, min(spec.max_ways, spec.max_rows) + 1, (), generator=self._generator)
        )
        shots = int(self._between((1, spec.max_rows // classes + 1)))
        labelled = labelled or classes * shots
        y = torch.randint(classes, (tasks, labelled + QUERIES), generator=self._generator)
        fixed = labelled if is_even else classes
        y[:, :fixed] = torch.arange(fixed) % classes
        if spec.prior == "gaussian":
            spread = (
                1
                if spec.noise_deviation
                else self._between((0.1, 2) if self._is_wide else SPREADS, tasks, 1, 1)
            )
            inputs = self._inputs(tasks, classes + y.shape[1])
            noise = (spec.noise_deviation or self._between(CLASS_NOISES, tasks, 1, 1)) * inputs[:, classes:]
            x = (spread * inputs[:, :classes]).take_along_dim(y[..., None], 1) + noise
        else:
            x = self._taught(y, classes)
        return Tasks(
            F.normalize(x, dim=2) if self._is_wide and self._embeddings is None else x, y, labelled, y
        )

    def _taught(self, y: Tensor, classes: int) -> Tensor:
        """Rows of the classes y, among candidates that a random teacher has labelled."""
        tasks = len(y)
        if self._embeddings is None:
            candidates = self._inputs(tasks, CANDIDATES)
            scores = self._network(candidates if self._is_wide else candidates / self.spec.dim**0.5, classes)
        else:
            count = min(CANDIDATES, len(self._embeddings))
            chosen = torch.rand(tasks, len(self._embeddings), generator=self._generator).topk(count).indices
            clusters = min(round(classes * float(self._between(CLUSTERS_A_CLASS))), count // (2 * MOST_PARTS))
            scores = self._clusters(F.normalize(self._views(chosen), dim=2), max(classes, clusters))
        scores = scores - scores.mean(1, keepdim=True)
        scores = scores / (scores.std((1, 2), keepdim=True) + 1e-6)
        chances = (scores * self._between(TEACHER_SHARPNESS, tasks, 1, 1)).log_softmax(2)[..., :classes]
        # Each class draws its rows without replacement.
        order = (chances - (-torch.rand(chances.shape, generator=self._generator).log()).log()).argsort(
            1, descending=True
        )
        # The first draws are the surest, and must not all go to the labelled rows.
        turn = torch.randperm(y.shape[1], generator=self._generator)
        ranks = (F.one_hot(y[:, turn], classes).cumsum(1).take_along_dim(y[:, turn, None], 2) - 1)[
            :, turn.argsort()
        ]
        rows = order.take_along_dim(ranks, 1).take_along_dim(y[..., None], 2)
        if self._embeddings is None:
            return candidates.take_along_dim(rows, 1)
        return self._embeddings[chosen.take_along_dim(rows[..., 0], 1)]

    def _clusters(self, view: Tensor, classes: int) -> Tensor:
        """Each class is a few clusters, after a few rounds of k-means."""
        parts = int(torch.randint(1, MOST_PARTS + 1, (), generator=self._generator))
        centres = view[:, : classes * parts]
        for _ in range(3):
            nearest = F.one_hot((view @ centres.mT).argmax(2), centres.shape[1]).float()
            centres = F.normalize(nearest.mT @ view + 1e-3 * centres, dim=2)
        return (view @ centres.mT).unflatten(2, (classes, -1)).amax(3)

    def _views(self, chosen: Tensor) -> Tensor:
        """What matters to a task: the principal components, partly whitened and each with a random weight."""
        tasks = len(chosen)
        weights = self._lengths ** self._between(WHITENING, tasks, 1) * self._normal(
            tasks, len(self._lengths)
        ).abs() ** self._between(UNEVENNESS, tasks, 1)
        return self._components[chosen] * F.normalize(weights, dim=1)[:, None]

    def _network(self, x: Tensor, outputs: int) -> Tensor:
        """One tanh layer, for inputs of about unit length. The weights are standard normal."""
        hidden = (
            2 * x @ self._normal(len(x), x.shape[2], HIDDEN_UNITS) + self._normal(len(x), 1, HIDDEN_UNITS)
        ).tanh()
        return hidden @ self._normal(len(x), HIDDEN_UNITS, outputs) / HIDDEN_UNITS**0.5

    def _inputs(self, tasks: int, rows: int) -> Tensor:
        if not self._is_wide:
            return self._normal(tasks, rows, self.spec.dim)
        lengths = torch.arange(1, WIDE_DIM + 1) ** -self._between((0.1, 1.2), tasks, 1, 1)
        return self._normal(tasks, rows, WIDE_DIM) * F.normalize(lengths, dim=2)

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator)

    def _between(self, ends: tuple[float, float], *shape: int) -> Tensor:
        return ends[0] * (torch.rand(shape, generator=self._generator) * math.log(ends[1] / ends[0])).exp()
