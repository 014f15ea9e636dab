"""A pretrained model from elsewhere as the encoder of CPC.

Such a model looks at all of its input at once. So it gets one piece at a time: a patch of an image, or a
short stretch of sound or text. A latent then knows nothing of its neighbours, and the audit holds.
"""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from cpc.config.training import TransferConfig
from cpc.modalities.settings import Settings
from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.models.base import Model
from encoders.pretrained.base import Pretrained
from encoders.spec import ModelSpec

# As a share of the mean deviation. It keeps a feature that is almost constant from becoming noise.
ADDED_DEVIATION = 0.3


class Pieces(nn.Module):
    """Encodes each piece on its own, as a user's encoder would. Each kind of input has a subclass."""

    geometry: Geometry
    settings: Settings = {}  # noqa: RUF012
    """What the model decides of the run's settings."""

    def __init__(self, pretrained: Any, spec: ModelSpec) -> None:
        super().__init__()
        self.pretrained = pretrained

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, which freezes BatchNorm's statistics, and draws nothing at random."""
        return super().train(False)


class SequencePieces(Pieces):
    """A subclass defines `encode`. A latent is the mean of a piece's frames in the last layer."""

    def cut_into(self, frames: int) -> None:
        """Make a piece so many of the model's own frames long."""
        own = self.pretrained.geometry
        if frames > (most := own.frames(self.pretrained.chunk_samples)):
            raise InputError(f"--piece-frames must be at most {most:,} for {self.pretrained.name}.")
        samples = max(own.samples(frames), frames * own.hop)
        self.geometry = Geometry(samples, samples)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, time, 1) to latents (batch, pieces, dim)."""
        pieces = x[..., 0].unfold(1, self.geometry.hop, self.geometry.hop)
        return self.encode(pieces.flatten(0, 1)).mean(1).unflatten(0, pieces.shape[:2])

    def encode(self, pieces: Tensor) -> Tensor:
        """Map (n, time) to the last layer (n, frames, dim), without waiting for the device."""
        raise NotImplementedError


class Adapter(nn.Module):
    """This is a change of low rank to one weight, as in LoRA (Hu et al. 2021). It starts at zero."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5))
        self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        """Give the changed weight."""
        return weight + (self.up @ self.down).view(weight.shape)


class PretrainedEncoder(nn.Module):
    """Trains a pretrained model whole, in its last blocks, or through adapters.

    Its latents are standardised. A pretrained model's vectors share a large mean, which would make them all
    look alike to the new scorers, and which the model should not have to unlearn.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, pieces: Pieces, transfer: TransferConfig) -> None:
        super().__init__()
        self.pieces, self._adapted = pieces, list[str]()
        trained = _last_blocks(pieces.pretrained, transfer.init_blocks)
        for name, module in pieces.named_modules():
            is_trained = module in trained and not isinstance(module, nn.modules.batchnorm._BatchNorm)
            for weight in module.parameters(recurse=False) if transfer.adapter_rank or not is_trained else ():
                weight.requires_grad_(False)
            if is_trained and transfer.adapter_rank and isinstance(module, nn.Linear | nn.Conv2d):
                self._adapted.append(f"{name}.weight")
        self.adapters = nn.ModuleList(
            Adapter(pieces.get_parameter(name), transfer.adapter_rank) for name in self._adapted
        )
        width = self.pretrained.width(self.pretrained.layers[-1])
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    @property
    def pretrained(self) -> Any:
        """This is the model, without what its adapters add."""
        return self.pieces.pretrained

    @property
    def geometry(self) -> Geometry:
        """This is the geometry of the pieces."""
        return self.pieces.geometry

    def forward(self, x: Tensor) -> Tensor:
        """Encode as a user's encoder would."""
        own = torch.func.functional_call(self.pieces, self._changed(), x) if self._adapted else self.pieces(x)
        return (own - self.mean) / self.deviation

    def calibrate(self, latents: Tensor) -> None:
        """Standardise from now on by these latents (n, dim), which it has made itself."""
        deviation = latents.std(0, correction=0)
        self.mean.copy_(latents.mean(0))
        self.deviation.copy_((deviation + ADDED_DEVIATION * deviation.mean()).clamp_min(1e-4))

    @torch.no_grad()
    def merged(self) -> Pretrained:
        """Copy the model as it is now, with the adapters added to its weights."""
        pieces = copy.deepcopy(self.pieces)
        for name, weight in self._changed().items():
            pieces.get_parameter(name).copy_(weight)
        return pieces.pretrained

    def _changed(self) -> dict[str, Tensor]:
        pairs = zip(self._adapted, self.adapters, strict=True)
        return {name: adapter(self.pieces.get_parameter(name)) for name, adapter in pairs}


def product_of(model: Model) -> Model:
    """Give what a user gets of a model in training. Of a pretrained one, that is not CPC's context."""
    encoder = model.custom.encoder
    if not isinstance(encoder, PretrainedEncoder):
        return model
    return encoder.merged().of_run(model.spec)


def _last_blocks(pretrained: Any, count: int | None) -> set[nn.Module]:
    """The modules that come after all the earlier blocks, in the order in which the network lists them."""
    modules = list(pretrained.net.modules())
    if count is None:
        return set(modules)
    if not (blocks := pretrained.blocks()):
        raise InputError(f"{pretrained.name} does not say what its blocks are. Leave --init-blocks out.")
    if count > len(blocks):
        raise InputError(f"--init-blocks must be at most {len(blocks)} for {pretrained.name}, not {count}.")
    if count == len(blocks):
        return set(modules[modules.index(blocks[0]) :])
    return set(modules[max(map(modules.index, blocks[-count - 1].modules())) + 1 :])
