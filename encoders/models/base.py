"""What the models of all kinds of input have in common."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.kinds import Layer
from encoders.models.description import CONFIG_FILE, SCORERS_FILE, WEIGHTS_FILE
from encoders.models.output import Output
from encoders.models.pooling import statistics_of
from encoders.models.storage import write_model
from encoders.networks.base import Context, Encoder
from encoders.networks.custom import CustomModules
from encoders.networks.discriminant import DiscriminantProjection
from encoders.spec import ModelSpec


class Model(nn.Module):
    """This is an encoder under a context network, with the preprocessing that they were trained with.

    `encoders.load` and `cpc.train` return one. `embed` gives the features of one file or array, and
    calling it on a batch is differentiable.
    """

    spec: ModelSpec
    encoder: Encoder
    context: Context
    geometry: Geometry
    latent_dim: int
    context_dim: int
    pools: tuple[str, ...]
    """The values of `pool` that it takes."""
    layers: tuple[Layer, ...] = ("context", "latent")
    """The values of `layer` that it takes."""
    name: str | None = None
    """The Hub id or folder of a pretrained model from elsewhere. Our own have None."""
    symbols = 0
    """Above 0, each frame is one of so many tokens, and a copy of the right one counts as a hit."""
    max_default_features = 2048
    """No pooling that is wider than this is taken unless it is asked for."""
    origin: Path | None = None
    """The folder that it was loaded from or trained in, which tells what it was pretrained on."""
    licence: str | None = None
    """As its model card states it."""
    built_on: tuple[str, ...] = ()
    """The models that it has learned from, if `cpc export` wrote it in another library's format."""

    def __init__(self, spec: ModelSpec, custom: CustomModules) -> None:
        super().__init__()
        self.spec, self.custom = spec, custom
        self.discriminant: DiscriminantProjection | None = None

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the weights as they are now to a folder that `encoders.load` and every command open.

        A model in the folder is replaced only with `overwrite`, and a training run never is.

            model.save("models/tuned")
        """
        path = Path(folder).expanduser()
        if any(each.is_file() for each in (path, *path.parents)):
            raise InputError(f"{path} must be a folder, but a file is in its way.")
        if (path / "checkpoints").exists():
            raise InputError(f"{path} is a training run, which would be lost. Choose another folder.")
        if not overwrite and any((path / name).exists() for name in (CONFIG_FILE, WEIGHTS_FILE)):
            raise InputError(f"{path} already holds a model. Choose another folder, or give overwrite=True.")
        weights, scorers = path / WEIGHTS_FILE, path / SCORERS_FILE
        before = scorers.is_file() and weights.is_file() and weights.read_bytes()
        self.write(path)
        if before and before != weights.read_bytes():
            scorers.unlink()  # They fit the old weights alone.

    def write(self, folder: Path) -> None:
        """Do the work of `save`, whatever the folder holds."""
        write_model(folder, self, self.spec)

    @property
    def default_layer(self) -> Layer:
        """This is the layer that every command reads, unless it is told otherwise."""
        return "context"

    def default_pool(self, layer: Layer) -> str:
        """Say how the commands make one vector of an item, unless they are told otherwise."""
        return "mean"

    def width(self, layer: Layer) -> int:
        """Give the number of features in a frame of this layer."""
        return self.latent_dim if layer == "latent" else self.context_dim

    def pooled_width(self, layer: Layer, pool: str) -> int:
        """Give the number of features that this layer has after pooling."""
        return self.width(layer) * (4 if pool == "2x2" else len(statistics_of(pool)))

    def choose_layer(self, layer: Layer | int | None) -> Layer:
        """Give a layer's name as `layers` has it, or the default for None. One that it lacks is refused."""
        if layer is not None and layer not in self.layers:
            raise InputError(f"--layer must be context or latent, not {layer!r}.")
        return str(layer or self.default_layer)

    def require_pool(self, pool: str | None) -> None:
        """Refuse a pooling that this model does not have."""
        if pool is not None and pool not in self.pools:
            what = self.name or f"{self.spec.kind} input"
            raise InputError(f"--pool {pool} is not for {what}. Choose {', '.join(self.pools)}.")

    def reported(self, context: Tensor) -> Tensor:
        """Turn the contexts that the scorers read into those that a user gets."""
        return context if self.discriminant is None else self.discriminant(context)

    def network(self, layer: Layer) -> nn.Module:
        """Give the part of the model that runs to compute this layer."""
        return self.encoder if layer == "latent" else self

    def look_ahead(self, layer: Layer) -> float | None:
        """Give the samples past its time that a frame of this layer sees, or None if it sees all."""
        return None

    def require_own(self, purpose: str) -> None:
        """Refuse a pretrained model from elsewhere, for a purpose that needs one of our runs."""
        if self.name is not None and self.origin is not None:
            raise InputError(
                f"{purpose} needs a network of cpc-trainer, and {self.name} holds one from elsewhere. "
                "Train one of ours with it as --teacher."
            )
        if self.name is not None:
            raise InputError(
                f"{purpose} needs a run of cpc-trainer, and {self.name} is a model from elsewhere."
            )

    def placed(self, x: Tensor) -> Tensor:
        """Move x to the model's device, and floats to its type too."""
        weight = next(self.parameters())
        return x.to(weight) if x.is_floating_point() else x.to(weight.device)

    def latent_shape(self, samples: int) -> tuple[int, ...]:
        """Give the (frames,) of a training window that has so many samples, or an image's (rows, cols)."""
        raise NotImplementedError

    def count_frames(self, lengths: np.ndarray) -> np.ndarray:
        """Give the valid frames, or rows, of each item of a training batch."""
        raise NotImplementedError

    def summarise(
        self, latent: Tensor, frames: Tensor, hidden: Tensor | None = None, unused: int = 0
    ) -> Tensor:
        """Compute the contexts of a batch of latents, of which `frames` are valid.

        A context that looks both ways does not see the `hidden` ones. The last `unused` may be skipped.
        """
        raise NotImplementedError

    def undelayed(self, x: Tensor, lengths: Tensor) -> Output:
        """Run a training batch with no augmentation. Context `t` ends with latent `t`, as in training."""
        raise NotImplementedError

    def pooled(self, x: Tensor, lengths: Tensor, layer: Layer, pool: str) -> Tensor:
        """Give one vector for each item, with a gradient. Images are (batch, height, width, 3) in 0..1."""
        raise NotImplementedError

    def portable(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Compute `forward` in operations that ONNX has, with no loop or branch on a length."""
        raise NotImplementedError

    def portable_pooled(self, x: Tensor, layer: Layer, pool: str) -> Tensor:
        """Compute `pooled` for ONNX, from the first input of `portable`, which has no padding."""
        raise NotImplementedError

    def input_facts(self) -> dict[str, object]:
        """Say what a program needs to know to feed `portable`."""
        raise NotImplementedError

    def card(self, quote: Callable[[str], str]) -> dict[str, str]:
        """Describe the input for a model card. Any text of the user's goes through `quote`."""
        raise NotImplementedError

    def _built_in_encoder(self) -> Any:
        return self.spec.rows()[0].load().from_spec(self.spec)

    def _stack(self, encoder: Encoder, adapt: Callable[[nn.Module, int], Any]) -> None:
        """Put the context on top of the encoder. `adapt` wraps a user's, which then decides its own width."""
        self.encoder, self.latent_dim, network = encoder, encoder.dim, self.spec.network
        if self.custom.context is None:
            self.context = self.spec.rows()[1].load().from_spec(network, encoder.dim - encoder.unread)
        else:
            self.context = adapted = adapt(self.custom.context, encoder.dim)
            self.spec = replace(self.spec, network=replace(network, context_dim=adapted.dim))
        self.context_dim = network.directions * self.spec.network.context_dim + self.context.passed_on
        if network.discriminant_rank:
            self.discriminant = DiscriminantProjection(self.context_dim, network.discriminant_rank)
