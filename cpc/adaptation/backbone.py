"""A network that turns each item into one vector, which can be fine-tuned and saved."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from cpc.data.corpus import Recording
from cpc.features.defaults import default_layer, default_pool
from cpc.features.source import Source, extract
from cpc.modalities.source import Extractor, require_finite
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.build import Model, untrained_twin
from encoders.models.image import ImageModel, Pool, pool_grid
from encoders.models.output import pooled
from encoders.models.storage import WEIGHTS_FILE, fingerprint, write_config, write_tensors
from encoders.networks.waveform import zero_padding


class Backbone(nn.Module):
    """A model of our own. `model` also says how the data is read."""

    pool_items = 2000
    """So many unlabelled items settle the features' mean and scale."""

    def __init__(self, model: Model, layer: Layer | None, pool: str | None) -> None:
        super().__init__()
        self.model, self.layer = model, layer or default_layer(model)
        self.pool = pool or default_pool(model, self.layer)
        if self.pool == ("mean-std" if isinstance(model, ImageModel) else "2x2"):
            raise InputError(f"--pool {self.pool} is not for {model.spec.kind} input. Leave it out.")

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """With a gradient. Images are (batch, height, width, 3) in 0..1."""
        if isinstance(self.model, ImageModel):
            latent = self.model.latents(x)
            return pool_grid(
                latent if self.layer == "latent" else self.model.context(latent), cast(Pool, self.pool)
            )
        out = self.model(x, lengths)
        frames, counts = getattr(out, self.layer), out.lengths.to(x.device)[:, None]
        mean = frames.sum(1) / counts
        if self.pool == "mean":
            return mean
        variance = zero_padding(frames - mean[:, None], out.lengths).square().sum(1) / counts
        return torch.cat([mean, (variance + 1e-12).sqrt()], 1)

    def extractor(self, source: Source, device: torch.device) -> Extractor:
        source = copy.copy(source)
        source.model = self.model
        return source.extractor("model", self.layer, self.pool, device)

    def network(self) -> nn.Module:
        """All that its vectors depend on."""
        return self.model.encoder if self.layer == "latent" else self.model

    def untrained(self) -> "Backbone":
        return Backbone(untrained_twin(self.model), self.layer, self.pool)

    def identity(self) -> dict[str, Any]:
        return {"model": fingerprint(self.model), "layer": self.layer, "pool": self.pool}

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        write_tensors(folder / WEIGHTS_FILE, self.model.state_dict())
        write_config(folder, self.model.spec)


def vectors(
    source: Source, recordings: Sequence[Recording], extractor: Extractor, pool: str, device: torch.device
) -> dict[int, np.ndarray]:
    """Of each recording that can be read, by its number."""

    def reduce(_: int, frames: Tensor) -> np.ndarray:
        return require_finite(pooled([frames], "mean-std" if pool == "mean-std" else "mean")).numpy()

    return {index: found[""] for index, found in extract(source, recordings, {"": extractor}, reduce, device)}
