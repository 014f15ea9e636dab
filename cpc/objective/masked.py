"""The masked objective: some latents are hidden, and a context that looks both ways picks them out."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import maximum_filter, minimum_filter
from torch import Tensor

from cpc.data.batch import Batch
from cpc.objective.causal import Causal
from cpc.runtime.randomness import Purpose, generator
from encoders.models.output import Output


class Masked(Causal):
    """This is an `Objective` in which the context at a hidden place predicts that very place."""

    def plan(self, batch: Batch[np.ndarray], step: int) -> Batch[np.ndarray]:
        masks = self._masks(
            batch.frames, batch.ids.shape[1:], generator(self.config.model.seed, Purpose.MASKS, step)
        )
        return batch._replace(hidden=masks.hidden, scored=masks.scored)

    def count_predictions(self, batch: Batch[np.ndarray]) -> np.ndarray:
        assert batch.scored is not None
        return batch.scored.reshape(len(batch.scored), -1).sum(1)

    def held_out_task(self, out: Output, rng: np.random.Generator) -> tuple[Output, Tensor]:
        hidden, scored = map(torch.from_numpy, self._masks(out.lengths.numpy(), out.latent.shape[1:-1], rng))
        context = self.model.summarise(out.latent, out.lengths, hidden.to(out.latent.device))
        return out._replace(context=context), scored

    def _masks(self, frames: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> "Masks":
        own, overlap = self.config.objective, self.model.encoder.geometry.first_disjoint_step - 1
        return draw_masks(frames, shape, own.mask_span, own.mask_share, overlap, rng)


class Masks(NamedTuple):
    """Holds two masks of the shape (batch, frames), or (batch, rows, cols)."""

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
    """Hide about `share`, in spans or squares of `span` targets with a margin of `overlap`."""
    size, batch = span + 2 * overlap, len(lengths)
    valid = (np.arange(shape[0]) < lengths[:, None]).reshape(batch, -1, *[1] * len(shape[1:]))
    draws = np.where(valid, rng.random((batch, *shape)), np.inf)
    # Every item gets at least one.
    lowest = draws.reshape(batch, -1).min(1).reshape(-1, *[1] * len(shape))
    centres = draws <= np.maximum(lowest, 1 - (1 - share) ** size ** -float(len(shape)))
    hidden = maximum_filter(centres, (1, *[size] * len(shape)), mode="constant") & valid
    apart = minimum_filter(hidden | ~valid, (1, *[2 * overlap + 1] * len(shape)), mode="constant", cval=True)
    return Masks(hidden, apart & valid)
