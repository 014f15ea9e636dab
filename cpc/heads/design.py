"""Choose the rows whose labels would tell most about the doubtful rest.

This is transductive experimental design (Yu, Bi and Tresp 2006), with a Gaussian process on the features.
"""

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

MOST_DIRECTIONS, NOISE, SAME = 300, 0.1, 1e-5


def likeness(x: np.ndarray) -> np.ndarray:
    """Give the kernel (rows, rows). Half whitened, it is not ruled by the few directions that vary most."""
    left, lengths, _ = randomized_svd(x, min(MOST_DIRECTIONS, *x.shape), random_state=0)
    x = normalize(left * lengths**0.5)
    return np.exp(x @ x.T - 1)


def most_telling(kernel: np.ndarray, doubt: np.ndarray, count: int) -> list[int]:
    """Choose up to `count` of the first `len(doubt)` rows. The rows after those are labelled already.

    Each is the one that takes most from the others' variance, weighted by their `doubt`.
    """
    size, chosen = len(doubt), list[int]()
    across, known = kernel[:size, size:], kernel[size:, size:] + NOISE * np.eye(len(kernel) - size)
    covariance = (kernel[:size, :size] - across @ np.linalg.solve(known, across.T)).astype(np.float32)
    is_open, doubt = across.max(1, initial=0) < 1 - SAME, doubt.astype(np.float32)
    while len(chosen) < count and is_open.any():
        variances = covariance.diagonal()
        gains = (np.square(covariance) @ doubt - doubt * variances**2) / (variances + NOISE)
        chosen.append(row := int(np.where(is_open, gains, -np.inf).argmax()))
        is_open &= kernel[row, :size] < 1 - SAME
        covariance -= np.outer(covariance[row], covariance[row] / (variances[row] + NOISE))
    return chosen
