"""Fit a model's nuisance projection to the training split, once its weights are final."""

import torch

from cpc.modalities.setup import Setup
from cpc.runtime.randomness import Purpose, generator
from cpc.training.learner import Learner
from encoders.models.pooling import pool_padded
from encoders.networks.numerics import evaluating

WINDOWS = 1024


@torch.no_grad()
def fit_nuisance(setup: Setup, learner: Learner) -> None:
    """Fit it to unaugmented windows, if the model has one. Every rank must call this."""
    model, config = learner.model, setup.config
    if model.nuisance is None:
        return

    def window_means() -> torch.Tensor:
        # No more at once than training holds, which is known to fit.
        means, at_once = [], config.run.recompute or len(learner.shares[0].own)
        # A run of a few updates should not spend longer here than on learning.
        wanted, size = (
            min(WINDOWS, config.schedule.steps * config.schedule.batch_size),
            config.schedule.batch_size,
        )
        for number in range(-(-wanted // size)):
            drawn = setup.train.draw(generator(config.model.seed, Purpose.NUISANCE, number), size)
            for x, lengths in zip(*(torch.from_numpy(a).split(at_once) for a in drawn[:2]), strict=True):
                with evaluating(model):
                    out = model.undelayed(x.to(learner.device), lengths)
                means.append(pool_padded(out.context, out.lengths, "mean").cpu())
        return torch.cat(means)

    model.nuisance.fit(learner.world.on_main_rank(window_means))
