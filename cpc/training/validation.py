"""Held-out loss, the information bound and the health metrics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.sampler import Sampler
from cpc.objective.infonce import InfoNCE, Tally
from cpc.runtime.randomness import Purpose, generator
from cpc.training.health import alignment, effective_rank, uniformity
from cpc.training.learner import Learner
from encoders.models.output import Output
from encoders.networks.numerics import evaluating

VALIDATION_WINDOWS = 128
ALIGNMENT_WINDOWS, UNIFORMITY_POINTS = 32, 1024


def summarise(tally: Tally) -> dict[str, Any]:
    """Give the means over all predictions, and each step's accuracy, which is NaN if none reaches it."""
    total = tally.predictions.sum()
    return {
        "loss": (tally.loss.sum() / total).item(),
        "chance_loss": (tally.chance_loss.sum() / total).item(),
        "accuracy": (tally.hits.sum() / total).item(),
        "chance": (tally.chance_hits.sum() / total).item(),
        "accuracy_per_step": (tally.hits / tally.predictions).tolist(),
    }


@torch.no_grad()
def validate(learner: Learner, sampler: Sampler) -> dict[str, Any]:
    """Score the same unaugmented windows or images every time, with no bank, so that rows are comparable."""
    rng = generator(learner.config.model.seed, Purpose.VALIDATION)
    with evaluating(learner.model):
        out, tally, bound, scored = learner.objective.validate(
            sampler.spread(rng, VALIDATION_WINDOWS), rng, learner.at_once
        )
    return {f"val_{name}": value for name, value in summarise(tally).items()} | {
        "bound": bound.mean,
        "bound_per_step": bound.per_step,
        "bound_ceiling": bound.ceiling,
        **health(learner.head, out, rng, scored),
    }


def health(
    head: InfoNCE, out: Output, rng: np.random.Generator, scored: Tensor | None = None
) -> dict[str, float]:
    """Measure the latents' rank, alignment and uniformity.

    Alignment and uniformity are of what the loss compares: predictions, and projected latents.
    """
    valid = torch.arange(out.latent.shape[1]) < out.lengths[:, None]
    latents = out.latent[valid.to(out.latent.device)].flatten(0, -2)
    sample = latents[torch.from_numpy(rng.permutation(len(latents))[:UNIFORMITY_POINTS])]
    some = torch.from_numpy(rng.permutation(len(valid))[:ALIGNMENT_WINDOWS])
    own = (out.context[some], out.latent[some], out.lengths[some])
    return {
        "effective_rank": effective_rank(latents),
        "alignment": alignment(*head.positive_pairs(*own, None if scored is None else scored[some])),
        "uniformity": uniformity(head.keys(sample)),
    }
