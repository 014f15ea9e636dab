"""The paper's objective: the context at one moment picks out the latents that follow it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cpc.config.training import TrainConfig
from cpc.data.batch import Batch, plain_batch
from cpc.data.sampler import HostBatch
from cpc.objective.bank import MemoryBank
from cpc.objective.bound import information_bound
from cpc.objective.infonce import InfoNCE, Pool, Result, Tally
from cpc.objective.lasting import LastingScorer
from cpc.objective.present import PresentScorer
from cpc.objective.protocol import HeldOut
from cpc.runtime.randomness import Purpose, seeded_weights
from encoders.models.base import Model
from encoders.models.output import Output


class Causal:
    """This is an `Objective`. The others are written as changes to this one."""

    slow_head: nn.Module | None = None
    present_head: nn.Module | None = None
    lasting_head: nn.Module | None = None

    def __init__(self, config: TrainConfig, model: Model) -> None:
        self.config, self.model, own = config, model, config.objective
        with seeded_weights(config.model.seed, Purpose.SCORERS):
            self.head = InfoNCE(
                model.context_dim,
                model.latent_dim,
                own.horizon,
                first_step=own.steps[0],
                negatives=own.policy,
                num_negatives=own.num_negatives,
                similarity=own.similarity,
                temperature=own.temperature,
                target_dim=model.context_dim if config.model.network.is_of_cells else own.target_dim,
                directions=config.model.network.directions,
                masked=config.model.network.is_masked,
            )
            if own.present_weight:
                delay = config.model.network.context_delay
                self.present_head = PresentScorer(model.context_dim, model.latent_dim, delay, own.steps)
            if own.lasting_weight:
                self.lasting_head = LastingScorer(model.context_dim, model.latent_dim, own.steps)
        self.head.vocabulary_size = model.symbols

    def plan(self, batch: Batch[np.ndarray], step: int) -> Batch[np.ndarray]:
        return batch

    def count_predictions(self, batch: Batch[np.ndarray]) -> np.ndarray:
        return np.maximum(
            batch.frames[:, None] - np.arange(self.head.steps.start, self.head.steps.stop), 0
        ).sum(1)

    def draw_negatives(
        self, frames: np.ndarray, shape: Sequence[int], groups: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self.head.draw_negatives(frames, shape, groups, rng)

    def summarise(self, latent: Tensor, batch: Batch[Tensor]) -> Tensor:
        return self.model.summarise(latent, batch.frames, batch.hidden, unused=self.head.steps[0])

    def loss(
        self,
        context: Tensor,
        targets: Tensor,
        batch: Batch[Tensor],
        bank: MemoryBank | None,
        pool: Pool | None,
    ) -> Result:
        assert batch.negatives is not None
        ahead = self.head.score(
            context,
            targets,
            batch.frames,
            batch.negatives,
            ids=batch.ids,
            bank=bank,
            pool=pool,
            symbols=batch.symbols,
            scored=batch.scored,
        )
        loss, own = ahead.loss, self.config.objective
        if self.present_head is not None:
            loss = loss + own.present_weight * self.present_head(context, targets, batch.frames)
        if self.lasting_head is not None:
            loss = loss + own.lasting_weight * self.lasting_head(context, targets, batch.frames, pool)
        return ahead._replace(loss=loss)

    def validate(self, drawn: HostBatch, rng: np.random.Generator, at_once: int) -> HeldOut:
        model = self.model
        ids = model.placed(torch.from_numpy(self.shared_ids(plain_batch(drawn, model).ids)))
        x, lengths, groups = map(torch.from_numpy, (drawn.x, drawn.lengths, drawn.groups))
        # Under the group policy, batch mates should share a group, as they do in training.
        order = (
            groups.argsort(stable=True) if self.head.negatives.startswith("group") else torch.arange(len(x))
        )
        outputs, tallies, targets = [], [], []
        for rows in order.split(self.config.schedule.batch_size):
            pieces = (model.undelayed(x[each].to(ids.device), lengths[each]) for each in rows.split(at_once))
            out, scored = self.held_out_task(Output(*map(torch.cat, zip(*pieces, strict=True))), rng)
            result = self.head(
                out.context,
                out.latent,
                out.lengths,
                groups=groups[rows],
                ids=ids[rows],
                rng=rng,
                scored=scored,
            )
            outputs.append(out)
            tallies.append(torch.stack(result.tally))
            targets += [] if scored is None else [scored]
        out, scored = (
            Output(*map(torch.cat, zip(*outputs, strict=True))),
            torch.cat(targets) if targets else None,
        )
        frames, sources = out.lengths.numpy(), drawn.sources[order.numpy()]
        bound = information_bound(
            self.head, out.context, out.latent, frames, sources, model.encoder.geometry, rng, scored
        )
        return HeldOut(out, Tally(*torch.stack(tallies).sum(0)), bound, scored)

    def shared_ids(self, ids: np.ndarray) -> np.ndarray:
        """Give latents the same id where one may not be a negative of the other."""
        return ids

    def held_out_task(self, out: Output, rng: np.random.Generator) -> tuple[Output, Tensor | None]:
        """Give the contexts that validation scores, and which latents it scores if not all."""
        return out, None
