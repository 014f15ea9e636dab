"""How a batch of windows becomes latents and contexts. image_feed.py has the same methods."""

import numpy as np
from torch import Tensor, nn

from cpc.config.training import TrainConfig
from cpc.data.windows import HostBatch
from cpc.objective.negatives import choose_negatives
from cpc.training.staging import Inputs
from encoders.models.output import Output
from encoders.models.sequence import SequenceModel


class SequenceFeed:
    """As it is, for windows that are not augmented."""

    def __init__(self, config: TrainConfig, model: SequenceModel) -> None:
        self.config, self.model = config, model

    def inputs(self, batch: HostBatch, step: int) -> dict[str, np.ndarray]:
        """The global batch and its augmentation, as arrays."""
        geometry = self.model.encoder.geometry
        plan = {"x": batch.x, "frames": geometry.frames(batch.lengths), "ids": self.ids(batch)}
        return plan | ({"lengths": batch.lengths} if batch.lengths.min() < batch.x.shape[1] else {})

    def ids(self, batch: HostBatch) -> np.ndarray:
        return batch.first_ids[:, None] + np.arange(self.model.encoder.geometry.frames(batch.x.shape[1]))

    def negatives(
        self, frames: np.ndarray, groups: np.ndarray, places: int, rng: np.random.Generator
    ) -> np.ndarray:
        objective = self.config.objective
        return choose_negatives(objective.negatives, objective.num_negatives, frames, places, groups, rng)

    def views(self, plan: Inputs) -> tuple[Tensor, Tensor]:
        """The inputs of the context and of the targets."""
        return plan["x"], plan["x"]

    def encode(self, encoder: nn.Module, view: Tensor, lengths: Tensor | None) -> Tensor:
        return encoder(view, lengths)

    def summarise(self, latent: Tensor, frames: Tensor, hidden: Tensor | None) -> Tensor:
        return (self.model.context(latent) if hidden is None else self.model.context(latent, frames, hidden))[
            0
        ]

    def unaugmented(self, x: Tensor, lengths: Tensor) -> Output:
        return self.model.undelayed(x, lengths)

    def throughput(self, samples_per_second: float) -> dict[str, float]:
        return {"samples_per_second": samples_per_second}
