"""Added noise, which is a stretch of one fixed table."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

import numpy as np
from torch import Tensor

from cpc.modalities.augmenter import Draws

LEAST_NOISE_NUMBERS = 1 << 20
NoiseKind = Literal["normal", "power"]


def draw_noise(name: str, kind: NoiseKind, batch: int, count: int, rng: np.random.Generator) -> Draws:
    """Draw `count` numbers for each item, which reads half of one table from its own offset.

    The table is itself a stretch of one long, fixed noise: drawing it would take half the host's time.
    """
    noise = _fixed_noise(kind, max(LEAST_NOISE_NUMBERS, 1 << (8 * count).bit_length()))
    start = rng.integers(len(noise) - 2 * count)
    return {name: noise[start : start + 2 * count], f"{name}_offsets": rng.integers(count, size=batch)}


@cache
def _fixed_noise(kind: NoiseKind, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    # The power of noise in a band of a few bins is roughly gamma distributed.
    return (
        rng.standard_gamma(3, count, np.float32) / 3
        if kind == "power"
        else rng.standard_normal(count, np.float32)
    )


def shifted(draws: Mapping[str, Tensor], name: str) -> Tensor:
    """Give each item's own stretch of what `draw_noise` drew."""
    return draws[name].unfold(0, len(draws[name]) // 2, 1)[draws[f"{name}_offsets"]]
