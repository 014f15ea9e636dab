"""Centre and scale features, without labels."""

from typing import NamedTuple

import numpy as np

# Of the usual deviation, added to each, so that a feature that hardly varies is not blown up.
FLOOR = 0.1


class Normaliser(NamedTuple):
    """Centres and scales vectors (rows, dim)."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, has_one_unit: bool = False) -> "Normaliser":
        """Fit it so that a usual row gets unit length.

        The fewer the rows, the less each feature's own deviation counts.
        """
        deviation = x.std(0, dtype=np.float64)
        scale = deviation + (FLOOR + 10 / len(x)) * deviation.mean() + 1e-12
        if has_one_unit:  # The features are already weighted against each other.
            scale = np.ones_like(scale)
        return cls(x.mean(0, dtype=np.float64), scale * (np.linalg.norm(deviation / scale) or 1))

    def __call__(self, x: np.ndarray, to_unit_length: bool) -> np.ndarray:
        x = (x - self.mean) / self.scale
        return x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12) if to_unit_length else x
