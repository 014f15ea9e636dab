"""The lower bound on the information that a context holds about each later latent."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cpc.objective.infonce import InfoNCE, Tally
from cpc.objective.negatives import UNUSED
from encoders.geometry import Geometry


class Bound(NamedTuple):
    """Holds the bound for each predicted step."""

    per_step: list[float | None]
    """In nats. None where the target shares input with its context, or no window reaches it."""
    ceiling: float
    """The logarithm of the number of candidates, which the bound cannot exceed."""

    @property
    def mean(self) -> float | None:
        """This is the mean over the steps that have a bound."""
        known = [value for value in self.per_step if value is not None]
        return sum(known) / len(known) if known else None


@torch.no_grad()
def information_bound(
    head: InfoNCE,
    context: Tensor,
    latent: Tensor,
    lengths: np.ndarray,
    recordings: np.ndarray,
    geometry: Geometry,
    rng: np.random.Generator,
    scored: Tensor | None = None,
) -> Bound:
    """Give `log N - loss` on held-out, unaugmented windows from the given `recordings`.

    That is a bound only if the candidates are independent draws, so every other recording supplies
    exactly one negative: two frames of one recording would be too alike. Frames that see padding can
    tell their position, so they are neither targets nor negatives.
    """
    edge = geometry.edge_frames
    context, latent, lengths = context[:, edge:], latent[:, edge:], np.maximum(lengths - 2 * edge, 0)
    if lengths.max() <= head.steps[0]:
        return Bound([None] * len(head.steps), 0.0)
    per_row = latent.shape[2:-1].numel()  # 1 for a sequence.
    negatives = one_from_each_other(lengths, recordings, latent.shape[1], per_row, rng)
    disjoint, scored = (geometry.first_disjoint_step, None) if scored is None else (0, scored[:, edge:])
    tally = head.score(context, latent, *map(torch.from_numpy, (lengths, negatives)), scored=scored).tally
    return as_bound(tally, head.steps, disjoint, negatives.shape[1])


def one_from_each_other(
    lengths: np.ndarray, recordings: np.ndarray, frames: int, per_row: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw addresses (windows, recordings), with UNUSED for a window's own recording."""
    sources = np.unique(recordings[lengths > 0])
    negatives = np.empty((len(lengths), len(sources)), np.int64)
    for column, source in enumerate(sources):
        windows = rng.choice(np.flatnonzero((recordings == source) & (lengths > 0)), size=len(lengths))
        addresses = windows * frames * per_row + rng.integers(lengths[windows] * per_row)
        negatives[:, column] = np.where(recordings == source, UNUSED, addresses)
    return negatives


def as_bound(tally: Tally, steps: range, first_disjoint_step: int, candidates: int) -> Bound:
    """Turn a tally into a bound, for the steps whose targets share no input with their context."""
    values = ((tally.chance_loss - tally.loss) / tally.predictions).tolist()
    per_step = [
        value if candidates > 1 and step >= first_disjoint_step and np.isfinite(value) else None
        for step, value in zip(steps, values, strict=True)
    ]
    return Bound(per_step, float(np.log(candidates)))
