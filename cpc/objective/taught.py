"""--teacher: the model also picks out a frozen teacher's features."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.config.training import TrainConfig
from cpc.data.batch import Batch
from cpc.data.sampler import HostBatch
from cpc.objective.bank import MemoryBank
from cpc.objective.infonce import Pool, Result, Tally
from cpc.objective.negatives import UNUSED
from cpc.objective.protocol import HeldOut, Objective
from cpc.objective.scoring import contrast
from cpc.objective.task import Task
from cpc.runtime.randomness import Purpose, seeded_weights
from encoders.models.base import Model
from encoders.networks.layers import at_places, zero_padding

TEMPERATURE, MOST_NEGATIVES = 0.1, 1024


def teacher_frames(bits: Tensor, places: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Interpolate the teacher's rows at the student's frames, as (items, frames, dim)."""
    rows = bits.view(torch.float16).to(dtype)
    return rows if places is None else at_places(rows, places)


class TeacherScorer(nn.Module):
    """Scores features against the teacher's, by the cosine, with one linear map for each of `steps`.

    The negatives are the teacher's frames or images of the whole batch.
    """

    def __init__(self, width: int, dim: int, steps: range) -> None:
        super().__init__()
        self.width, self.steps, self.scorers = width, steps, nn.Linear(width, len(steps) * dim)

    def forward(self, features: Tensor, batch: Batch[Tensor], pool: Pool | None) -> tuple[Tensor, Tensor]:
        """Give the InfoNCE loss of features (items, frames, width) or a grid, and the sums of a `Tally`."""
        assert batch.teacher_bits is not None and batch.teacher_weights is not None
        keys = F.normalize(teacher_frames(batch.teacher_bits, batch.teacher_places, features.dtype), dim=2)
        (items, frames, dim), device = keys.shape, keys.device
        queries, targets, valid = self._queries(features[..., : self.width], batch.frames)
        queries = F.normalize(queries.reshape(items, -1, dim).to(keys.dtype), dim=2) / TEMPERATURE

        pool = pool or Pool(lambda own: own, 0, batch.frames)
        keys = pool.gather(keys).flatten(0, 1)
        addresses = torch.arange(len(keys), device=device)
        is_real = (addresses[:frames] < pool.lengths[:, None]).flatten()
        shares = batch.teacher_weights / batch.teacher_weights.sum().clamp_min(1e-9)
        valid = valid.to(keys.dtype)
        task = Task(
            positives=addresses[::frames, None][pool.first : pool.first + items] + targets,
            weights=valid * (shares / valid.sum(1).clamp_min(1))[:, None],
            negatives=addresses.where(is_real, UNUSED)[None, :: -(-len(keys) // MOST_NEGATIVES)].contiguous(),
            ids=batch.ids.flatten(1)[:, :frames].flatten().contiguous(),
        )
        scores = contrast(queries, keys, task)
        return scores.loss, (torch.stack([torch.ones_like(valid), *scores[1:]]) * valid).sum((1, 2))

    def _queries(self, features: Tensor, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each item's predictions, the frame that each is of, and which of them count."""
        if features.ndim == 4:  # Each patch picks out its whole image, and so does their mean.
            patches = self.scorers(features.flatten(1, 2))
            queries = torch.cat([patches, patches.mean(1, keepdim=True)], 1)
            valid = torch.ones_like(queries[..., 0])
            return queries, frames.new_zeros(queries.shape[1]), valid
        places = torch.arange(features.shape[1], device=features.device)[:, None]
        targets = places + torch.arange(self.steps.start, self.steps.stop, device=features.device)
        valid = (targets >= 0) & (torch.maximum(places, targets) < frames[:, None, None])
        queries = self.scorers(zero_padding(features, frames))
        return queries, targets.clamp(0, len(places) - 1).flatten(), valid.flatten(1)


class Taught:
    """This is an `Objective` that adds the teacher's targets to another. Its tally has one more column.

    They train the layer that a user gets by default. With --teacher-share 1 they alone do, and the other
    objective only fits what comes after that layer, so that validation and surprise still work.
    """

    def __init__(self, own: Objective, config: TrainConfig, model: Model) -> None:
        self._own, self._share = own, config.transfer.teacher_share
        self.head, self.slow_head = own.head, own.slow_head
        self.present_head, self.lasting_head = own.present_head, own.lasting_head
        self._reads_latents = model.default_layer == "latent"
        width = model.latent_dim - model.encoder.unread if self._reads_latents else model.context_dim
        # A delayed context is reported for an earlier frame, which is therefore its present.
        horizon = config.transfer.teacher_horizon if len(model.latent_shape(0)) == 1 else 0
        steps = range(first := -config.model.network.context_delay, first + horizon + 1)
        with seeded_weights(config.model.seed, Purpose.SCORERS, 2):
            self.teacher_head = TeacherScorer(width, config.transfer.teacher_dim, steps)

    def plan(self, batch: Batch[np.ndarray], step: int) -> Batch[np.ndarray]:
        batch = self._own.plan(batch, step)
        # The trainer weighs the parts of a batch by these, so the loss does not depend on their number.
        return batch._replace(teacher_weights=self.count_predictions(batch).astype(float))

    def count_predictions(self, batch: Batch[np.ndarray]) -> np.ndarray:
        return self._own.count_predictions(batch)

    def draw_negatives(
        self, frames: np.ndarray, shape: Sequence[int], groups: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self._own.draw_negatives(frames, shape, groups, rng)

    def summarise(self, latent: Tensor, batch: Batch[Tensor]) -> Tensor:
        return self._own.summarise(
            latent.detach() if self._share == 1 and self._reads_latents else latent, batch
        )

    def loss(
        self,
        context: Tensor,
        targets: Tensor,
        batch: Batch[Tensor],
        bank: MemoryBank | None,
        pool: Pool | None,
    ) -> Result:
        loss, sums = self.teacher_head(targets if self._reads_latents else context, batch, pool)
        if self._share == 1:
            context, targets = context if self._reads_latents else context.detach(), targets.detach()
        own = self._own.loss(context, targets, batch, bank, pool)
        return Result(
            self._share * loss + (1 - self._share or 1) * own.loss,
            Tally(*torch.cat([torch.stack(own.tally), sums[:, None]], 1)),
        )

    def validate(self, drawn: HostBatch, rng: np.random.Generator, at_once: int) -> HeldOut:
        return self._own.validate(drawn, rng, at_once)
