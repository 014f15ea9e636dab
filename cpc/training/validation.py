"""Held-out loss, the information bound and the health metrics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.windows import HostBatch
from cpc.objective.bound import Bound, information_bound
from cpc.objective.infonce import InfoNCE, Tally
from cpc.objective.lexinvariant import score_windows
from cpc.runtime.randomness import Purpose, generator
from cpc.training.health import alignment, effective_rank, uniformity
from cpc.training.learner import Learner
from cpc.training.planner import masks_for
from cpc.training.setup import Sampler
from encoders.models.output import Output
from encoders.models.tokens import TokenModel

VALIDATION_WINDOWS = 128
ALIGNMENT_WINDOWS, UNIFORMITY_POINTS = 32, 1024


def summarise(tally: Tally) -> dict[str, Any]:
    """Means over all predictions, and accuracy per predicted step; None where no window reaches a step."""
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
    """The same unaugmented windows or images every time, with no bank, so that rows are comparable."""
    model, rng = learner.model.eval(), generator(learner.config.model.seed, Purpose.VALIDATION)
    batch = sampler.spread(rng, VALIDATION_WINDOWS)
    scored = None
    if isinstance(model, TokenModel) and model.is_lexinvariant:
        out, tally, bound = score_windows(model, learner.head, batch, rng)
    else:
        out, tally, bound, scored = _score(learner, batch, rng)
    model.train()
    return {f"val_{name}": value for name, value in summarise(tally).items()} | {
        "bound": bound.mean,
        "bound_per_step": bound.per_step,
        "bound_ceiling": bound.ceiling,
        **health(learner.head, out, rng, scored),
    }


def _score(
    learner: Learner, batch: HostBatch, rng: np.random.Generator
) -> tuple[Output, Tally, Bound, Tensor | None]:
    config, model, size = learner.config, learner.model, learner.config.schedule.batch_size
    ids = torch.from_numpy(learner.feed.ids(batch)).to(learner.device)
    x, lengths, groups = (torch.from_numpy(array) for array in (batch.x, batch.lengths, batch.groups))
    outputs, tallies, targets = [], [], []
    # Under the group policy, batch mates should share a group, as they do in training.
    order = (
        groups.argsort(stable=True)
        if config.objective.negatives.startswith("group")
        else torch.arange(len(x))
    )
    for rows in order.split(size):
        # No more at once than training holds, which is known to fit.
        slices = rows.split(config.run.recompute or len(learner.parts[0].own))
        pieces = (learner.feed.unaugmented(x[each].to(learner.device), lengths[each]) for each in slices)
        out = Output(*map(torch.cat, zip(*pieces, strict=True)))
        scored = None
        if config.model.network.is_masked:
            hidden, scored = map(
                torch.from_numpy, masks_for(learner.feed, out.lengths.numpy(), ids.shape[1], rng)
            )
            out = out._replace(
                context=learner.feed.summarise(out.latent, out.lengths, hidden.to(learner.device))
            )
            targets.append(scored)
        result = learner.head(
            out.context, out.latent, out.lengths, groups=groups[rows], ids=ids[rows], rng=rng, scored=scored
        )
        outputs.append(out)
        tallies.append(torch.stack(result.tally))

    latent, context, frames = (torch.cat(parts) for parts in zip(*outputs, strict=True))
    sources, scored = batch.sources[order.numpy()], torch.cat(targets) if targets else None
    bound = information_bound(
        learner.head, context, latent, frames.numpy(), sources, model.encoder.geometry, rng, scored
    )
    return Output(latent, context, frames), Tally(*torch.stack(tallies).sum(0)), bound, scored


def health(
    head: InfoNCE, out: Output, rng: np.random.Generator, scored: Tensor | None = None
) -> dict[str, float]:
    """Alignment and uniformity are of what the loss compares: predictions, and projected latents."""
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
