"""Which latents the masked objective hides, and which of those it scores."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter


class Masks(NamedTuple):
    """Both are (batch, frames), or (batch, rows, cols)."""

    hidden: np.ndarray
    scored: np.ndarray
    """The hidden latents that share no input with a visible one."""


def draw_masks(
    lengths: np.ndarray,
    shape: tuple[int, ...],
    span: int,
    share: float,
    overlap: int,
    rng: np.random.Generator,
) -> Masks:
    """About `share` is hidden, in spans or squares of `span` targets with a margin of `overlap`."""
    size, batch = span + 2 * overlap, len(lengths)
    valid = (np.arange(shape[0]) < lengths[:, None]).reshape(batch, -1, *[1] * len(shape[1:]))
    draws = np.where(valid, rng.random((batch, *shape)), np.inf)
    # Every item gets at least one.
    lowest = draws.reshape(batch, -1).min(1).reshape(-1, *[1] * len(shape))
    centres = draws <= np.maximum(lowest, 1 - (1 - share) ** size ** -float(len(shape)))
    hidden = maximum_filter(centres, (1, *[size] * len(shape)), mode="constant") & valid
    apart = minimum_filter(hidden | ~valid, (1, *[2 * overlap + 1] * len(shape)), mode="constant", cval=True)
    return Masks(hidden, apart & valid)
