"""What can be read from the features of independent noise. For a sound model, that is nothing."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor

from cpc.modalities.bench import Bench, Check, judge
from cpc.objective.bound import information_bound
from cpc.objective.infonce import InfoNCE
from encoders.geometry import Geometry

# How often each of these checks may fail a sound model by chance.
FALSE_ALARMS = 1e-4
SEQUENCE_FRAMES = 24
# Large encoders get fewer items, to keep the time about the same.
FEWEST_ITEMS, MOST_ITEMS, WEIGHTS_TIMES_ITEMS = 24, 384, 1 << 30
# Each group of held-out items gives one independent estimate of the bound.
FEWEST_GROUPS, ITEMS_PER_GROUP = 4, 8
SHARPNESSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
MOST_DIRECTIONS, ROWS_PER_DIRECTION = 256, 8


@dataclass(frozen=True)
class Whitening:
    """Centres features, and gives their main directions unit variance."""

    mean: Tensor
    matrix: Tensor

    @classmethod
    def of(cls, features: Tensor) -> "Whitening":
        """Fit it to features (..., dim)."""
        rows = features.flatten(0, -2).double()
        mean = rows.mean(0)
        _, singular, directions = torch.linalg.svd(rows - mean, full_matrices=False)
        kept = max(1, min(MOST_DIRECTIONS, len(rows) // ROWS_PER_DIRECTION))
        # The floor keeps directions that hold only rounding error small.
        spread = (singular[:kept] / math.sqrt(len(rows))).clamp_min(1e-5 * float(rows.abs().max()) + 1e-30)
        return cls(mean, directions[:kept].T / spread)

    def __call__(self, features: Tensor) -> Tensor:
        return ((features - self.mean) @ self.matrix).float()


def noise_latents(bench: Bench) -> Tensor:
    """Encode noise as (items, frames, ..., dim), without the frames that see padding."""
    geometry, weights = bench.geometry, sum(each.numel() for each in bench.model.encoder.parameters())
    items = min(max(WEIGHTS_TIMES_ITEMS // max(weights, 1), FEWEST_ITEMS), MOST_ITEMS)
    frames, edge = (
        geometry.first_disjoint_step + (1 if bench.is_grid else SEQUENCE_FRAMES),
        geometry.edge_frames,
    )
    x = bench.noise(items, frames + 2 * edge, columns=2)
    return torch.cat([bench.encode(batch) for batch in x.split(8)])[:, edge : edge + frames]


def position_check(latent: Tensor) -> Check:
    """Check that a latent does not tell its position to a nearest class mean, after whitening."""
    places = latent.flatten(1, -2)
    fitted, held_out = map(Whitening.of(places[: len(places) // 2]), places.tensor_split([len(places) // 2]))
    count = places.shape[1]
    hits = (torch.cdist(held_out, fitted.mean(0)[None]).argmin(2) == torch.arange(count)).double().mean(1)
    error = max(float(hits.std()), math.sqrt((1 - 1 / count) / count**2)) / math.sqrt(len(hits))
    return judge(
        "position",
        float(hits.mean()),
        min(1 / count + float(stats.t.isf(FALSE_ALARMS, len(hits) - 1)) * error, (1 + 1 / count) / 2),
        f"On noise, a latent's position is guessed {hits.mean():.1%} of the time; chance is {1 / count:.1%}.",
        "The loss can be solved by counting. Look for position embeddings, or padding that is not declared.",
    )


def bound_check(bench: Bench, latent: Tensor) -> Check:
    """Check that the bound on noise is zero, with scorers that are fitted to it afresh.

    A run's own are so wrong on it that any leak would pass.
    """
    step, third = bench.geometry.first_disjoint_step, len(latent) // 3
    context = torch.cat([bench.downwards(batch, 1) for batch in latent.split(32)])
    if bench.model.spec.network.is_masked:  # Each context is then scored against its own hidden latent.
        context = context.roll(-step, 1)
    context, latent = Whitening.of(context[:third])(context), Whitening.of(latent[:third])(latent)
    past, future = context[:third, :-step].flatten(0, -2), latent[:third, step:].flatten(0, -2)
    left, correlations, right = torch.linalg.svd(future.T @ past / len(past), full_matrices=False)
    # Unrelated features correlate up to this much by chance. The strongest pair always gets its try.
    chance = (math.sqrt(past.shape[1]) + math.sqrt(future.shape[1])) / math.sqrt(len(past))
    weights = F.relu(correlations - chance)
    weights[0] += 0.05
    with torch.random.fork_rng(devices=[]):
        head = InfoNCE(context.shape[-1], latent.shape[-1], 1, first_step=step, temperature=1)
    rng, unpadded = np.random.default_rng(0), Geometry(bench.geometry.hop, bench.geometry.receptive_field)

    def bound(items: Tensor, sharpness: float) -> float:
        head.scorers.weight.copy_(sharpness * (left * weights) @ right)
        lengths = np.full(len(items), latent.shape[1])
        mean = information_bound(
            head, context[items], latent[items], lengths, items.numpy(), unpadded, rng
        ).mean
        return math.nan if mean is None else mean

    _, tuning, held_out = torch.arange(len(latent)).tensor_split([third, third + third // 2])
    sharpness = max(SHARPNESSES, key=lambda each: bound(tuning, each))
    groups = held_out.tensor_split(max(FEWEST_GROUPS, len(held_out) // ITEMS_PER_GROUP))
    bounds = np.array([bound(group, sharpness) for group in groups])
    limit = float(stats.t.isf(FALSE_ALARMS, len(bounds) - 1) * stats.sem(bounds)) + 1e-4
    return judge(
        "noise_bound",
        float(bounds.mean()),
        limit,
        f"On independent noise, the bound is {bounds.mean():.4f} nats; sampling error allows {limit:.4f}.",
        "Noise cannot be predicted, so the model is reading a leak or the position.",
    )
