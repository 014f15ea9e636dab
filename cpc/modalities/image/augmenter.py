"""The view of a batch of images."""

import numpy as np
from torch import Tensor

from cpc.data.batch import Batch
from cpc.data.sampler import HostBatch
from cpc.modalities.augmenter import Augmenter, Encode
from cpc.modalities.image.augment import augmented_patches
from cpc.modalities.image.draws import draw_for_images
from cpc.runtime.randomness import Purpose, generator


class ImageAugmenter(Augmenter):
    """One view serves context and targets: they are different patches, each augmented on its own."""

    @property
    def shows_whole_images(self) -> bool:
        """Cells need not be kept apart where only a teacher shapes the encoder."""
        transfer = self.config.transfer
        is_only_taught = transfer.teacher is not None and transfer.teacher_share == 1
        return is_only_taught and self.model.runs_whole and not self.config.objective.bank_size

    @property
    def encoder(self) -> Encode:
        return self.model.encoder.joined if self.shows_whole_images else self.model.encoder

    def draw(self, drawn: HostBatch, step: int) -> Batch[np.ndarray]:
        spec = self.config.model
        rng = generator(spec.seed, Purpose.CONTEXT_VIEW, step)
        draws = draw_for_images(
            self.config.image_augment, spec.image, rng, len(drawn.x), self.shows_whole_images
        )
        return super().draw(drawn, step)._replace(context_draws=draws)

    def views(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        patches = augmented_patches(
            batch.x, self.model.spec.image, batch.context_draws, self.shows_whole_images
        )
        return patches, patches
