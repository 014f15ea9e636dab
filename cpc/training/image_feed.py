"""How a batch of images becomes latents and contexts. sequence_feed.py has the same methods."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from cpc.config.training import TrainConfig
from cpc.data.windows import HostBatch
from cpc.modalities.image.augment import augmented_patches
from cpc.modalities.image.draws import draw_for_images
from cpc.objective.grid import choose_grid_negatives
from cpc.runtime.randomness import Purpose, generator
from cpc.training.staging import Inputs
from encoders.io.image import centre_square
from encoders.models.image import ImageModel
from encoders.models.output import Output


@dataclass(frozen=True)
class ImageFeed:
    config: TrainConfig
    model: ImageModel

    def inputs(self, batch: HostBatch, step: int) -> dict[str, np.ndarray]:
        """The global batch and its augmentation, as arrays."""
        spec, size, rows = self.config.model, len(batch.x), self.model.geometry.frames(self.model.image_size)
        draws = draw_for_images(
            self.config.image_augment, spec.image, generator(spec.seed, Purpose.CONTEXT_VIEW, step), size
        )
        return draws | {
            "x": batch.x,
            "frames": np.full(size, rows),
            "ids": self.ids(batch),
        }

    def negatives(
        self, frames: np.ndarray, groups: np.ndarray, places: int, rng: np.random.Generator
    ) -> np.ndarray:
        objective, shape = self.config.objective, (len(frames), frames[0], places // frames[0])
        policy, sample = objective.negatives, objective.num_negatives
        steps = range(1) if self.config.model.network.is_masked else objective.steps
        return choose_grid_negatives(policy, sample, shape, steps, self.model.directions, groups, rng)

    def views(self, plan: Inputs) -> tuple[Tensor, Tensor]:
        """One view serves context and targets: they are different patches, each augmented on its own."""
        patches = augmented_patches(plan["x"], self.model.image_size, self.model.geometry, plan)
        return patches, patches

    def encode(self, encoder: nn.Module, view: Tensor, lengths: Tensor | None) -> Tensor:
        return encoder(view)

    def summarise(self, latent: Tensor, frames: Tensor, hidden: Tensor | None) -> Tensor:
        if hidden is not None:
            return self.model.context(latent, hidden)
        return self.model.context(latent, unused=self.config.objective.steps[0])

    def unaugmented(self, x: Tensor, lengths: Tensor) -> Output:
        return self.model(centre_square(x, self.model.image_size).permute(0, 3, 1, 2) / 255)

    def ids(self, batch: HostBatch) -> np.ndarray:
        return batch.first_ids[:, None] + np.arange(self.model.geometry.frames(self.model.image_size) ** 2)

    def throughput(self, images_per_second: float) -> dict[str, float]:
        return {"images_per_second": images_per_second}
