"""A network that turns each item into one vector, which can be fine-tuned and saved."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cpc.data.corpus import Recording
from cpc.features.extraction import extract
from cpc.features.finite import require_finite
from cpc.modalities.source import Extractor, Source
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.build import untrained_twin
from encoders.models.pooling import pool_pieces
from encoders.models.storage import fingerprint, write_model


class Backbone(nn.Module):
    """This is a model of our own. `model` also says how the data is read."""

    pool_items = 2000
    """So many unlabelled items settle the features' mean and scale."""

    def __init__(self, model: Model, layer: Layer | None, pool: str | None) -> None:
        super().__init__()
        self.model, self.layer = model, layer or model.default_layer
        self.pool = pool or model.default_pool(self.layer)
        model.require_choices(self.layer, self.pool)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Give (batch, dim), with a gradient, for a batch from `Source.for_tuning`."""
        return self.model.pooled(x, lengths, self.layer, self.pool)

    def extractor(self, source: Source, device: torch.device) -> Extractor:
        """Make the extractor of the features that are pooled."""
        return source.features_of(self.model.to(device), self.layer, self.pool)

    def network(self) -> nn.Module:
        """Give the part of the model that its vectors depend on."""
        return self.model.encoder if self.layer == "latent" else self.model

    def untrained(self) -> "Backbone":
        """Give the same backbone as it was before pretraining."""
        return Backbone(untrained_twin(self.model), self.layer, self.pool)

    def identity(self) -> dict[str, Any]:
        """Give what decides its vectors, so that a stored head can be checked against it."""
        return {"model": fingerprint(self.model), "layer": self.layer, "pool": self.pool}

    def save(self, folder: Path) -> None:
        """Write the model to a folder."""
        write_model(folder, self.model, self.model.spec)


def vectors(
    source: Source, recordings: Sequence[Recording], extractor: Extractor, pool: str, device: torch.device
) -> dict[int, np.ndarray]:
    """Compute the vector of each recording that can be read, by its number."""

    def reduce(_: int, frames: Tensor) -> np.ndarray:
        return require_finite(pool_pieces([frames], pool)).numpy()

    return {index: found[""] for index, found in extract(source, recordings, {"": extractor}, reduce, device)}
