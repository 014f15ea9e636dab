"""Every random draw is a function of the seed, its purpose and the update, so resuming needs no state."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    WINDOWS = 0
    CONTEXT_VIEW = 1
    TARGET_VIEW = 2
    NEGATIVES = 3
    VALIDATION = 4
    CALIBRATION = 5
    SCORERS = 6
    TIME_WARP = 7
    MASKS = 8
    DATASET = 9


def generator(seed: int, purpose: Purpose, step: int = 0, row: int = 0) -> np.random.Generator:
    """`row` is the first row of the global batch that the draw is for."""
    return np.random.default_rng(np.array([seed, purpose, step, row], np.uint32))
