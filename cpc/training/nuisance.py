"""Fit a model's nuisance projection to the training split, once its weights are final."""

import math
from functools import partial

import torch
from torch import Tensor

from cpc.modalities.setup import Setup
from cpc.runtime.randomness import Purpose, generator
from cpc.training.learner import Learner
from encoders.models.pooling import pool_padded
from encoders.networks.numerics import evaluating

WINDOWS = 1024


def fit_nuisance(setup: Setup, learner: Learner) -> None:
    """Fit it to unaugmented windows, if the model has one. Every rank must call this."""
    if learner.model.nuisance is not None:
        learner.model.nuisance.fit(learner.world.on_main_rank(partial(_window_means, setup, learner)))


@torch.no_grad()
def _window_means(setup: Setup, learner: Learner) -> Tensor:
    model, size, means = learner.model, setup.config.schedule.batch_size, []
    # A run of a few updates should not spend longer here than on learning.
    batches = min(math.ceil(WINDOWS / size), setup.config.schedule.steps)
    with evaluating(model):
        for number in range(batches):
            drawn = setup.train.draw(generator(setup.config.model.seed, Purpose.NUISANCE, number), size)
            pieces = (torch.from_numpy(each).split(learner.at_once) for each in (drawn.x, drawn.lengths))
            for x, lengths in zip(*pieces, strict=True):
                out = model.undelayed(x.to(learner.device), lengths)
                means.append(pool_padded(out.context, out.lengths, "mean").cpu())
    return torch.cat(means)
