"""Images, as an image model reads them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cpc.data.config import DataConfig
from cpc.data.corpus import Recording, Span
from cpc.modalities.image.corpus import ImageCorpus, image_corpus, open_images
from cpc.modalities.source import Extractor
from encoders.errors import InputError
from encoders.io.image import centre_square
from encoders.kinds import Layer
from encoders.models.build import untrained_twin
from encoders.models.image import ImageModel, Pool
from encoders.networks.patches import cut_patches

# The input control's pixels, along each side. A linear classifier gains nothing from more.
INPUT_SIDE = 16
# Pixels of all patches in a batch.
CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 1 << 18, 1 << 21


class ImageSource:
    """sequences.py has the same members. No file is decoded before `recordings` is read."""

    unit = "image"

    def __init__(self, model: ImageModel, config: DataConfig, completes_splits: bool) -> None:
        self.model, self.config, self._completes_splits = model, config, completes_splits
        self._opener = open_images(config)
        self.items, self.side = self._opener.items, int(model.geometry.frames(model.image_size))

    @cached_property
    def corpus(self) -> ImageCorpus:
        return image_corpus(
            self._opener, self.config, self.model.spec.image.short_side, self._completes_splits
        )

    @property
    def recordings(self) -> Sequence[Recording]:
        return self.corpus.recordings

    def spans(self, recording: Recording) -> list[Span]:
        return self.corpus.spans(recording)

    def frames(self, recording: Recording) -> int:
        return self.side**2

    def batches(self, recordings: Sequence[Recording], device: torch.device) -> Iterator[list[int]]:
        """In their own order."""
        budget = CPU_BATCH_PIXELS if device.type == "cpu" else GPU_BATCH_PIXELS
        size = max(1, budget // (self.side * self.model.geometry.receptive_field) ** 2)
        return (
            list(range(len(recordings))[first : first + size]) for first in range(0, len(recordings), size)
        )

    def read(self, recordings: Sequence[Recording]) -> list[np.ndarray | None]:
        """None for an image that turns out to be bad."""
        return self.corpus.read(recordings)

    def original(self, recording: Recording) -> Image.Image:
        return self._opener.open(recording.source)

    def collate(self, images: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        pixels = torch.from_numpy(np.stack([centre_square(x, self.model.image_size) for x in images]))
        return pixels, torch.ones(len(pixels), dtype=torch.long)

    def extractor(self, name: str, layer: Layer, pool: str, device: torch.device) -> Extractor:
        """Of the `model`, its `untrained` twin or the `input`. A pooled image is one frame."""
        if pool == "mean-std":
            raise InputError("--pool mean-std is for sequences. For images, choose none, mean or 2x2.")
        if name == "input":
            return self._thumbnails(by_patch=pool == "none")
        model = self.model if name == "model" else untrained_twin(self.model)
        dim = (model.latent_dim if layer == "latent" else model.context_dim) * (4 if pool == "2x2" else 1)
        model.to(device)
        return Extractor(
            lambda x, _: model.features(x, layer, cast(Pool, pool)).reshape(len(x), -1, dim), dim
        )

    def _thumbnails(self, by_patch: bool) -> Extractor:
        geometry = self.model.geometry
        side = min(INPUT_SIDE, geometry.receptive_field if by_patch else self.model.image_size)

        def extract(x: Tensor, _: Tensor) -> Tensor:
            pixels = cut_patches(x, geometry).flatten(0, 2) if by_patch else x
            return F.adaptive_avg_pool2d(pixels.permute(0, 3, 1, 2) / 255, side).reshape(
                len(x), -1, 3 * side**2
            )

        return Extractor(extract, 3 * side**2)
