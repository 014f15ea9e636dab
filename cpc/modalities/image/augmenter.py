"""The view of a batch of images."""

import numpy as np
from torch import Tensor

from cpc.data.batch import Batch
from cpc.data.sampler import HostBatch
from cpc.modalities.augmenter import Augmenter
from cpc.modalities.image.augment import augmented_patches
from cpc.modalities.image.draws import draw_for_images
from cpc.runtime.randomness import Purpose, generator


class ImageAugmenter(Augmenter):
    """One view serves context and targets: they are different patches, each augmented on its own."""

    def draw(self, drawn: HostBatch, step: int) -> Batch[np.ndarray]:
        spec = self.config.model
        rng = generator(spec.seed, Purpose.CONTEXT_VIEW, step)
        draws = draw_for_images(self.config.image_augment, spec.image, rng, len(drawn.x))
        return super().draw(drawn, step)._replace(context_draws=draws)

    def views(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        patches = augmented_patches(batch.x, self.model.spec.image, batch.context_draws)
        return patches, patches
