"""The cells objective: each cell of an image is picked out by the context of all its other cells."""

import numpy as np
import torch
from torch import Tensor, nn

from cpc.config.training import TrainConfig
from cpc.data.batch import Batch
from cpc.objective.causal import Causal
from encoders.models.base import Model
from encoders.models.output import Output


class Cells(Causal):
    """This is an `Objective` in which every latent is a target, since no context sees its own."""

    def __init__(self, config: TrainConfig, model: Model) -> None:
        super().__init__(config, model)
        # Contexts and targets are described alike, so a scorer that changes nothing is the best start.
        self.head.project = model.context.get_submodule("describe")
        nn.init.eye_(self.head.scorers.weight)

    def plan(self, batch: Batch[np.ndarray], step: int) -> Batch[np.ndarray]:
        return batch._replace(ids=self.shared_ids(batch.ids), scored=np.ones(batch.ids.shape, bool))

    def shared_ids(self, ids: np.ndarray) -> np.ndarray:
        # A cell's siblings are its context. So named, they drop out of one list of negatives that all share.
        return np.broadcast_to(ids[:, :1, :1], ids.shape).copy()

    def count_predictions(self, batch: Batch[np.ndarray]) -> np.ndarray:
        return np.ones(len(batch.frames), int)

    def held_out_task(self, out: Output, rng: np.random.Generator) -> tuple[Output, Tensor]:
        return out, torch.ones(out.latent.shape[:-1], dtype=torch.bool)
