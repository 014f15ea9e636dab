"""Prediction at two time scales: the next latents, and another window of the same recording."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.config.training import TrainConfig
from cpc.data.batch import Batch
from cpc.objective.bank import MemoryBank
from cpc.objective.causal import Causal
from cpc.objective.infonce import Pool, Result, Tally
from cpc.runtime.randomness import Purpose, seeded_weights
from encoders.models.base import Model
from encoders.networks.layers import zero_padding

HIDDEN_DIM, KEY_DIM, TEMPERATURE = 512, 128, 0.15


class SlowScorer(nn.Module):
    """Makes one slow latent of a window, and scores two of them with a bilinear form of low rank.

    The hidden layer takes on what only this task needs, which leaves the model's features more general.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, HIDDEN_DIM), nn.ReLU())
        self.query_and_key = nn.Linear(HIDDEN_DIM, 2 * KEY_DIM)

    def forward(self, features: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Map features (windows, frames, dim) to queries and keys (windows, KEY_DIM)."""
        mean = zero_padding(features, frames).sum(1) / frames[:, None]
        both = self.query_and_key(self.hidden(mean)).to(features.dtype).unflatten(1, (2, KEY_DIM))
        queries, keys = F.normalize(both, dim=2).unbind(1)
        return queries / TEMPERATURE, keys


class Multiscale(Causal):
    """This is an `Objective` that adds a slow scale to the causal one.

    Rows 2i and 2i + 1 of a batch are windows of one recording that share no sample. Each is encoded on its
    own, and picks out the other among all the batch's windows. Only what lasts can tell them.
    """

    slow_head: nn.Module

    def __init__(self, config: TrainConfig, model: Model) -> None:
        super().__init__(config, model)
        with seeded_weights(config.model.seed, Purpose.SCORERS, 1):
            self.slow_head = SlowScorer(model.context_dim)

    def plan(self, batch: Batch[np.ndarray], step: int) -> Batch[np.ndarray]:
        rows, slow_share = len(batch.frames), self.config.objective.slow_share
        partners = np.zeros(rows, int) if batch.partners is None else batch.partners
        counts = np.stack([super().count_predictions(batch), partners != 0], 1)
        shares = counts / counts.sum(0).clip(1) * [1 - slow_share, slow_share]
        return batch._replace(partners=partners, scale_weights=rows * shares)

    def count_predictions(self, batch: Batch[np.ndarray]) -> np.ndarray:
        return np.ones(len(batch.frames))  # The two scales weigh the windows differently, each for itself.

    def loss(
        self,
        context: Tensor,
        targets: Tensor,
        batch: Batch[Tensor],
        bank: MemoryBank | None,
        pool: Pool | None,
    ) -> Result:
        """The tally has one more column than there are steps, for the slow scale."""
        assert batch.partners is not None and batch.scale_weights is not None
        fast, (fast_weights, slow_weights) = (
            super().loss(context, targets, batch, bank, pool),
            batch.scale_weights.unbind(1),
        )
        queries, keys = self.slow_head(context, batch.frames)
        keys, first = (keys, 0) if pool is None else (pool.gather(keys), pool.first)
        losses, sums = pick_partners(queries, keys, first, batch.partners)
        return Result(
            fast_weights.mean() * fast.loss + (slow_weights * losses).mean(),
            Tally(*torch.cat([torch.stack(fast.tally), sums[:, None]], 1)),
        )


def pick_partners(queries: Tensor, keys: Tensor, first: int, partners: Tensor) -> tuple[Tensor, Tensor]:
    """Give each query's InfoNCE loss, and the sums of a `Tally`.

    Query `i` is of the same window as key `first + i`, which is no candidate. Its positive is `partners[i]`
    rows further on. Where that is 0, or lies outside the keys, the loss is 0.
    """
    places = torch.arange(len(keys), device=keys.device)
    own = places[first : first + len(queries), None]
    is_positive = (places == own + partners[:, None]) & (places != own)
    is_negative, valid = (places != own) & ~is_positive, is_positive.any(1)
    scores = (queries @ keys.T).to(keys.dtype)
    positive = (scores * is_positive).sum(1, keepdim=True)
    margins = torch.where(is_negative, scores - positive, -torch.inf)
    losses = F.pad(margins, (1, 0)).logsumexp(1) * valid
    candidates, ones = max(1, len(keys) - 1), torch.ones_like(losses)
    terms = [ones, losses.detach(), margins.amax(1) < 0, ones / candidates, ones * float(np.log(candidates))]
    return losses, (torch.stack(terms) * valid).sum(1)
