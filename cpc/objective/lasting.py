"""A slow time scale within one window: each early context picks out the rest of its window."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.objective.infonce import Pool
from cpc.objective.present import steps_predicted
from encoders.networks.layers import zero_padding

HIDDEN_DIM, KEY_DIM, TEMPERATURE = 128, 32, 0.1


class LastingScorer(nn.Module):
    """Scores the contexts of a window's first half against one slow latent of each window's second half.

    The halves say different things, so only what lasts, such as the voice, tells the right one. Every context
    is scored alone and through a linear map, which is how a probe of single frames reads it.
    """

    def __init__(self, context_dim: int, latent_dim: int, steps: range) -> None:
        super().__init__()
        self.steps = steps
        self.query = nn.Linear(context_dim, KEY_DIM)
        self.key = nn.Sequential(
            nn.Linear(2 * latent_dim, HIDDEN_DIM), nn.ReLU(), nn.Linear(HIDDEN_DIM, KEY_DIM)
        )

    def forward(self, context: Tensor, targets: Tensor, frames: Tensor, pool: Pool | None) -> Tensor:
        """Give the InfoNCE loss, with the other windows of the batch or the `pool` as negatives."""
        places, half = torch.arange(targets.shape[1], device=targets.device), frames // 2
        is_late = ((places >= half[:, None]) & (places < frames[:, None]))[..., None]
        late_frames = (frames - half).clamp_min(1)[:, None]
        mean = targets.where(is_late, 0).sum(1) / late_frames
        variance = (targets - mean[:, None]).where(is_late, 0).square().sum(1) / late_frames
        keys = F.normalize(self.key(torch.cat([mean, (variance + 1e-6).sqrt()], 1)).to(mean.dtype), dim=1)
        keys, first = (keys, 0) if pool is None else (pool.gather(keys), pool.first)

        early = zero_padding(context[:, : targets.shape[1] // 2], half)
        scores = (F.normalize(self.query(early), dim=2) @ keys.T).to(keys.dtype) / TEMPERATURE
        losses = -scores.log_softmax(2).diagonal(first, 0, 2).T
        counts = steps_predicted(places, frames, self.steps)
        weights = counts.where(places < half[:, None], 0)[:, : early.shape[1]]
        # Only half of the contexts take part.
        return 2 * (weights * losses).sum() / counts.sum().clamp_min(1)
