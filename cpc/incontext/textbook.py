"""Textbook estimators, and how far two predictors are apart (Akyurek et al., arXiv 2211.15661).

x is (tasks, rows, dim), y (tasks, rows), queries (tasks, queries, dim), and answers (tasks, queries).
"""

import numpy as np


def least_squares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Give the weights of least norm."""
    return (np.linalg.pinv(x) @ y[..., None])[..., 0]


def moments(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Give X'y. One gradient step from zero gives it, times the rate."""
    return np.einsum("tnd,tn->td", x, y)


def ridge(x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    """Give the weights of ridge regression."""
    return np.linalg.solve(x.swapaxes(1, 2) @ x + penalty * np.eye(x.shape[2]), moments(x, y)[..., None])[
        ..., 0
    ]


def sgd_pass(x: np.ndarray, y: np.ndarray, rate: float) -> np.ndarray:
    """Give the weights after one pass of SGD from zero, one row at a time."""
    weights = np.zeros((len(x), x.shape[2]))
    for row, target in zip(x.swapaxes(0, 1), y.T, strict=True):
        weights += rate * row * (target - (weights * row).sum(1))[:, None]
    return weights


def nearest_neighbours(x: np.ndarray, y: np.ndarray, queries: np.ndarray, count: int = 3) -> np.ndarray:
    """Answer each query with the mean target of its nearest rows."""
    nearest = np.square(queries[:, :, None] - x[:, None]).sum(3).argsort(2)[..., :count]
    return np.take_along_axis(y[:, None], nearest, 2).mean(2)


def answers(weights: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Apply linear weights to the queries."""
    return (queries @ weights[..., None])[..., 0]


def spd(first: np.ndarray, second: np.ndarray, dim: int) -> np.ndarray:
    """Give each task's squared prediction difference."""
    return np.square(first - second).mean(1) / dim


def ilwd(first: np.ndarray, second: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Give each task's squared distance between the weights that the answers imply."""
    return np.square(least_squares(queries, first - second)).sum(1)
