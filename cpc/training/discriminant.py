"""Fit a model's discriminant projection to the training split, once its weights are final.

This is Fisher's linear discriminant without labels. A frame's nearest neighbours in other windows stand for
its class, so what differs between them, such as the voice, is the scatter within classes.
"""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.setup import Setup
from cpc.runtime.randomness import Purpose, generator
from cpc.training.learner import Learner
from encoders.networks.numerics import evaluating

FRAMES, QUERIES, NEIGHBOURS, QUERIES_AT_ONCE = 65_536, 4096, 8, 256
# The scatter within classes gains this share of its mean variance, or directions that hardly vary would win.
RIDGE = 0.3
MEAN_GAIN = 6.0


def fit_discriminant(setup: Setup, learner: Learner) -> None:
    """Fit it to unaugmented windows, if the model has one. Every rank must call this."""
    if (projection := learner.model.discriminant) is not None:
        projection.load_state_dict(learner.world.on_main_rank(partial(_fit, setup, learner, projection.rank)))


def _fit(setup: Setup, learner: Learner, rank: int) -> dict[str, Tensor]:
    windows = _contexts(setup, learner)
    stride = math.ceil(sum(map(len, windows)) / (2 * FRAMES))  # One batch alone may hold far too many.
    return neighbour_discriminant([window[::stride] for window in windows], rank)


@torch.no_grad()
def _contexts(setup: Setup, learner: Learner) -> list[Tensor]:
    model, schedule, windows = learner.model, setup.config.schedule, list[Tensor]()
    with evaluating(model):
        # A run of a few updates should not spend longer here than on learning.
        for number in range(schedule.steps):
            rng = generator(setup.config.model.seed, Purpose.DISCRIMINANT, number)
            drawn = setup.train.draw(rng, schedule.batch_size)
            pieces = (torch.from_numpy(each).split(learner.at_once) for each in (drawn.x, drawn.lengths))
            for x, lengths in zip(*pieces, strict=True):
                out = model.undelayed(x.to(learner.device), lengths)
                padded = zip(out.context.float().cpu(), out.lengths.tolist(), strict=True)
                windows += [context[:frames] for context, frames in padded]
            if sum(map(len, windows)) >= FRAMES:
                break
    return windows


def neighbour_discriminant(windows: list[Tensor], rank: int) -> dict[str, Tensor]:
    """Give the state of a `DiscriminantProjection`, from windows of contexts (frames, dim)."""
    frames, means = torch.cat(windows), torch.stack([window.mean(0) for window in windows])
    owners = torch.arange(len(windows)).repeat_interleave(torch.tensor([len(each) for each in windows]))
    # Without their window's mean, frames find neighbours that sound alike, whoever speaks.
    changes = frames - means[owners]
    total = _scatter(changes)
    keys = F.normalize(changes @ torch.linalg.eigh(total)[1][:, -rank:].to(frames.dtype), dim=1)
    queries = torch.linspace(0, len(frames) - 1, min(QUERIES, len(frames))).round().long()
    differences = frames[queries, None] - frames[_nearest_in_other_windows(keys, owners, queries)]
    within = _scatter(differences.flatten(0, 1)) / 2 + _scatter(means - means.mean(0))

    variances, axes = torch.linalg.eigh(within)
    whitening = axes * (variances + RIDGE * variances.mean()).clamp_min(1e-12).rsqrt()
    best = whitening @ torch.linalg.eigh(whitening.T @ total @ whitening)[1][:, -rank:]
    # The rotation that is dropped here changes no distance.
    directions, gains, _ = torch.linalg.svd(best, full_matrices=False)
    return {"mean": frames.mean(0), "directions": directions, "gains": MEAN_GAIN * gains / gains.mean()}


def _scatter(rows: Tensor) -> Tensor:
    return (rows.T @ rows).double() / len(rows)


def _nearest_in_other_windows(keys: Tensor, owners: Tensor, queries: Tensor) -> Tensor:
    found = []
    for part in queries.split(QUERIES_AT_ONCE):
        similarity = (keys[part] @ keys.T).masked_fill_(owners[part, None] == owners, -torch.inf)
        found.append(similarity.topk(min(NEIGHBOURS, len(keys)), dim=1).indices)
    return torch.cat(found)
