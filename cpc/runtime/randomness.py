"""Every random draw is a function of the seed, its purpose and the update, so resuming needs no state."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum

import numpy as np
import torch

from encoders.networks.numerics import seeded_torch


class Purpose(IntEnum):
    """Keeps the draws for different ends independent. The numbers must never change."""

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
    BACKGROUNDS = 10
    DISCRIMINANT = 11
    POOLS = 12
    ADAPTERS = 13


def generator(seed: int, purpose: Purpose, step: int = 0, row: int = 0) -> np.random.Generator:
    """Make the generator of one draw. `row` is the first row of the global batch that the draw is for."""
    return np.random.Generator(np.random.PCG64(np.array([seed, purpose, step, row], np.uint32)))


def seeded_weights(seed: int, purpose: Purpose, part: int = 0) -> AbstractContextManager[None]:
    """Give the context within which one part's first weights are drawn."""
    return seeded_torch(int(generator(seed, purpose, part).integers(2**32)))


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's own generators, and then put them back."""
    python_state, numpy_state, seed = random.getstate(), np.random.get_state(), int(rng.integers(2**32))
    with torch.random.fork_rng(devices=[]):
        for reseed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            reseed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
