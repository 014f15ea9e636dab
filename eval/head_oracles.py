"""Exact answers under the priors of the in-context heads. Unknown scales are integrated on a grid."""

import itertools

import benchmarking  # noqa: F401
import numpy as np
from scipy import stats
from scipy.special import log_softmax, logsumexp

from cpc.incontext.priors import CLASS_NOISES, GP_LENGTHS, NOISES, SPREADS

GRID = 12


def _grid(ends: tuple[float, float]) -> np.ndarray:
    return np.geomspace(*ends, 2 * GRID + 1)[1::2]


def gaussian_classes(x: np.ndarray, y: np.ndarray, queries: np.ndarray, noise: float | None) -> np.ndarray:
    """Log probabilities (queries, classes). With a known `noise`, the spread is 1."""
    scales = [(noise, 1.0)] if noise else itertools.product(_grid(CLASS_NOISES), _grid(SPREADS))
    members, dim, joint = np.eye(y.max() + 1)[y], x.shape[1], []
    counts, sums = members.sum(0), members.T @ x
    for deviation, spread in scales:
        covariance = deviation**2 * np.eye(len(x)) + spread**2 * members @ members.T
        evidence = (
            -(np.trace(x.T @ np.linalg.solve(covariance, x)) + dim * np.linalg.slogdet(covariance)[1]) / 2
        )
        doubt = 1 / (1 / spread**2 + counts / deviation**2)
        distances = np.square(queries[:, None] - sums * doubt[:, None] / deviation**2).sum(2)
        joint.append(evidence - (distances / (deviation**2 + doubt) + dim * np.log(deviation**2 + doubt)) / 2)
    return log_softmax(logsumexp(joint, 0), 1)


def regression(prior: str, x: np.ndarray, y: np.ndarray, labelled: int) -> np.ndarray:
    """The log density of each later row's y, given the labelled rows alone."""
    distances = np.square(x[:, None] - x).sum(2) / x.shape[1]
    kernels = (
        [x @ x.T] if prior == "linear" else [np.exp(-distances / (2 * each**2)) for each in _grid(GP_LENGTHS)]
    )
    evidences, densities, known = [], [], y[:labelled]
    for kernel, noise in itertools.product(kernels, _grid(NOISES)):
        inverse, towards = (
            np.linalg.inv(kernel[:labelled, :labelled] + noise**2 * np.eye(labelled)),
            kernel[labelled:, :labelled],
        )
        evidences.append((np.linalg.slogdet(inverse)[1] - known @ inverse @ known) / 2)
        variances = kernel.diagonal()[labelled:] + noise**2 - (towards @ inverse * towards).sum(1)
        densities.append((towards @ inverse @ known, np.sqrt(variances)))
    means, deviations = np.swapaxes(densities, 0, 1)
    return logsumexp(log_softmax(evidences)[:, None] + stats.norm.logpdf(y[labelled:], means, deviations), 0)
