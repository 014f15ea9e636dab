"""Choose a solver that suits the size of a probe, fit it, and mark its guesses."""

from typing import Any, NamedTuple

import numpy as np
import torch

from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.discriminant import Discriminant
from cpc.evaluation.knn import Neighbours, choose_neighbours
from cpc.evaluation.logistic import Classifier, LogisticProblem, fit_with_validation
from cpc.evaluation.precision import METRIC
from cpc.evaluation.rows import MAX_NUMBERS_IN_MEMORY
from cpc.evaluation.set_ridge import Chunks, SetRidge, answers
from cpc.evaluation.sgd import default_steps, fit_by_sgd
from cpc.evaluation.task import ProbeTask
from cpc.features.store import FeatureStore
from encoders.errors import InputError

# The cost of logistic regression grows with the classes, and that of discriminant analysis does not.
MOST_LOGISTIC_CLASSES = 100
# All rows get the model's solver, unless theirs are so many times too large for memory.
SPARE_MEMORY = 4


class Marks(NamedTuple):
    """Holds each row's first guess, whether that was its label, and whether the first five held it."""

    guess: np.ndarray
    top1: np.ndarray
    top5: np.ndarray


class Solver(NamedTuple):
    """Names the classifier of a probe."""

    name: str
    sgd_steps: int | None = None


def choose_solver(config: ProbeConfig, task: ProbeTask, dim: int) -> Solver:
    """Resolve --solver for the model's features, which are this wide."""
    name = config.solver
    if task.is_of is not None:
        if name != "auto" or config.sgd_steps:
            raise InputError("Items with several labels are probed by ridge regression. Leave out --solver.")
        return Solver("ridge")
    if name == "auto":
        is_large = len(task.labels) * max(dim, task.classes) > MAX_NUMBERS_IN_MEMORY
        name = (
            "sgd"
            if is_large or config.sgd_steps
            else "lda"
            if task.classes > MOST_LOGISTIC_CLASSES
            else "lbfgs"
        )
    return Solver(name, config.sgd_steps or default_steps(task.sizes[0])) if name == "sgd" else Solver(name)


def fit_and_score(
    store: FeatureStore, task: ProbeTask, solver: Solver, device: torch.device, refits: bool = False
) -> tuple[Marks, dict[str, Any]]:
    """Give the marks on the test split, and how the fit went.

    With `refits`, the settings that val chose are then fitted on train and val together.
    """
    (train, val, test), (train_y, val_y, _) = task.ranges, task.labels.split(task.sizes)
    both, both_y = range(val.stop), task.labels[: val.stop]
    if solver.name == "knn":
        voters, accuracy = choose_neighbours(store, task.labels, train, val)
        voters = Neighbours(store, task.labels, both, voters.count) if refits else voters
        return mark(voters, store, task.labels, test), {"neighbours": voters.count, "val_accuracy": accuracy}
    if solver.sgd_steps or len(task.labels) * store.dim > SPARE_MEMORY * MAX_NUMBERS_IN_MEMORY:
        steps = solver.sgd_steps or default_steps(len(train))
        name, classifier = "sgd", fit_by_sgd(store, task.labels, train, val, steps, device)
    elif (name := solver.name) == "lda":
        analysis = Discriminant(store.read(train), train_y, store.own_unit)
        classifier = analysis.fit_with_validation(store.read(val), val_y)[0]
    else:
        problem, known = (
            LogisticProblem(store.read(train), train_y, device, store.own_unit),
            val_y < task.classes,
        )
        classifier = fit_with_validation(problem, store.read(val)[known], val_y[known])
    accuracy = float(mark(classifier, store, task.labels, val).top1.mean())
    if refits and name == "lda":
        classifier = Discriminant(store.read(both), both_y, store.own_unit).fit(classifier.penalty)
    elif refits and name == "lbfgs":
        classifier = LogisticProblem(store.read(both), both_y, device, store.own_unit).fit(classifier.penalty)
    fit = {
        "solver": name,
        "penalty": classifier.penalty,
        "converged": classifier.converged,
        "val_accuracy": accuracy,
    }
    return mark(classifier, store, task.labels, test), fit


def fit_and_score_sets(
    store: FeatureStore, task: ProbeTask, refits: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    """Do the same for items with several labels, and give the test split's scores (rows, classes)."""
    assert task.is_of is not None
    (train, val, test), (train_y, val_y, _) = task.ranges, task.is_of.split(task.sizes)

    def chunks(rows: range) -> Chunks:
        return lambda: (x for _, x in store.chunks(rows))

    classifier, score = SetRidge(chunks(train), train_y, store.own_unit).fit_with_validation(
        chunks(val), val_y
    )
    if refits:
        classifier = SetRidge(chunks(range(val.stop)), task.is_of[: val.stop], store.own_unit).fit(
            classifier.penalty
        )
    return answers(classifier, chunks(test)), {
        "solver": "ridge",
        "penalty": classifier.penalty,
        f"val_{METRIC}": score,
    }


def mark(
    classifier: Classifier | Neighbours, store: FeatureStore, labels: torch.Tensor, rows: range
) -> Marks:
    """Classify these rows of the store, and compare the guesses with their labels."""
    guesses = min(5, classifier.classes)
    best = torch.empty(len(rows), guesses, dtype=torch.int32)
    for place, x in store.chunks(rows):
        best[place.start - rows.start : place.stop - rows.start] = classifier.logits(x).topk(guesses).indices
    right = best == labels[rows.start : rows.stop, None].int()
    return Marks(best[:, 0].long().numpy(), right[:, 0].numpy(), right.any(1).numpy())
