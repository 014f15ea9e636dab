"""Pre-activation ResNets (He et al. 2016) for one patch at a time, cut after the third stage."""

from typing import Any, NamedTuple, Self, cast

import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.activation import add_norm_relu
from encoders.networks.norms import PatchNorm
from encoders.networks.numerics import is_fused
from encoders.spec import ModelSpec


class Stage(NamedTuple):
    """These residual blocks share a width and a resolution."""

    blocks: int
    width: int
    bottleneck: int | None = None


# Named after the whole network, except resnet14, which is ResNet-18 as it is known once cut.
RESNETS = {
    "resnet14": (Stage(2, 64), Stage(2, 128), Stage(2, 256)),
    "resnet34": (Stage(3, 64), Stage(4, 128), Stage(6, 256)),
    "resnet50": (Stage(3, 256, 64), Stage(4, 512, 128), Stage(6, 1024, 256)),
    "resnet101": (Stage(3, 256, 64), Stage(4, 512, 128), Stage(23, 1024, 256)),
    "resnet161": (Stage(3, 256, 64), Stage(4, 512, 128), Stage(46, 4096, 512)),
}
STEM_WIDTH = 64


def _patch_norm(width: int, norm: bool) -> nn.Module:
    return PatchNorm(width) if norm else nn.Identity()


class _Terms(NamedTuple):
    """A sum that is left to the next activation's kernel. Maps are (patches, rows, cols, channels)."""

    x: Tensor
    bias: Tensor
    skip: Tensor | None = None

    def activated(self, norm: nn.Module, keeps_sum: bool = False) -> tuple[Tensor, Tensor]:
        return add_norm_relu(self.x, self.bias, self.skip, norm, keeps_sum)


class Conv(nn.Conv2d):
    """This convolution can leave its bias to the next kernel."""

    def terms(self, x: Tensor) -> _Terms:
        """Convolve (patches, rows, cols, channels), and give the result with its bias still apart."""
        y = F.conv2d(x.permute(0, 3, 1, 2), self.weight, None, self.stride, self.padding)
        return _Terms(y.permute(0, 2, 3, 1), self.get_parameter("bias"))


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, gain: float = 1.0) -> Conv:
    conv = Conv(inputs, outputs, size, stride, size // 2)
    nn.init.normal_(conv.weight, std=gain * (2 / (inputs * size**2)) ** 0.5)
    nn.init.zeros_(conv.get_parameter("bias"))
    return conv


class ResidualBlock(nn.Module):
    """Adds two convolutions, or three with a bottleneck, to its input."""

    def __init__(self, inputs: int, stage: Stage, stride: int, norm: bool, gain: float) -> None:
        super().__init__()
        inner = stage.bottleneck or stage.width
        if stage.bottleneck:
            convs = [
                _conv(inputs, inner, 1),
                _conv(inner, inner, 3, stride),
                _conv(inner, stage.width, 1, gain=gain),
            ]
        else:
            convs = [_conv(inputs, inner, 3, stride), _conv(inner, inner, 3, gain=gain)]
        self.norm = _patch_norm(inputs, norm)
        self.branch = nn.Sequential(convs[0])
        for conv in convs[1:]:
            self.branch.extend([_patch_norm(inner, norm), nn.ReLU(inplace=True), conv])
        self.shortcut = _conv(inputs, stage.width, 1, stride) if inputs != stage.width else None

    def forward(self, x: Tensor) -> Tensor:
        """Map (patches, channels, rows, cols) to the same layout at this block's width and stride."""
        normed = self.norm(x)
        active = F.relu(normed, inplace=normed is not x)
        return self.branch(active) + (x if self.shortcut is None else self.shortcut(active))

    def fused(self, terms: _Terms) -> _Terms:
        """Compute `forward` with our kernels, on a sum that is still to be taken."""
        skip, active = terms.activated(self.norm, keeps_sum=self.shortcut is None)
        layers: list[Any] = list(self.branch)
        terms = layers[0].terms(active)
        for norm, conv in zip(layers[1::3], layers[3::3], strict=True):
            terms = conv.terms(terms.activated(norm)[1])
        if self.shortcut is None:
            return terms._replace(skip=skip)
        shortcut = self.shortcut.terms(active)
        return _Terms(terms.x, terms.bias + shortcut.bias, shortcut.x)


class ResNet(nn.Sequential):
    """Maps patches (n, channels, size, size) to latents (n, dim)."""

    def __init__(self, name: str, channels: int, patch_size: int, norm: bool) -> None:
        super().__init__()
        # The stem shrinks a patch to about 16 pixels. Smaller ones have none to spare.
        if patch_size >= 48:
            self.extend([_conv(channels, STEM_WIDTH, 7, 2), nn.MaxPool2d(3, 2, 1)])
        else:
            self.append(_conv(channels, STEM_WIDTH, *((5, 2) if patch_size >= 24 else (3, 1))))
        stages, self.dim = RESNETS[name], STEM_WIDTH
        # Without this, and without a norm, each block would double the variance.
        gain = sum(stage.blocks for stage in stages) ** -0.5
        for number, stage in enumerate(stages):
            for index in range(stage.blocks):
                self.append(ResidualBlock(self.dim, stage, 2 if number and not index else 1, norm, gain))
                self.dim = stage.width
        self.append(_patch_norm(self.dim, norm))
        self.channels = tuple(stage.width for stage in stages)
        first = 4 if patch_size >= 48 else 2 if patch_size >= 24 else 1
        self.strides = tuple(first << number for number in range(len(stages)))

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        return cls(
            spec.network.encoder, spec.image.channels, spec.image.grid.receptive_field, spec.network.has_norm
        )

    def maps(self, x: Tensor) -> list[Tensor]:
        """Give each stage's map. Only the last has been through a norm and a ReLU."""
        by_width = {}
        for layer in self:
            x = layer(x)
            by_width[x.shape[1]] = x
        return [*(by_width[width] for width in self.channels[:-1]), x.relu()]

    def forward(self, x: Tensor) -> Tensor:
        """Give the mean of each patch's last map."""
        if not is_fused(x):
            return super().forward(x).relu().mean((2, 3))
        stem, *layers, norm = cast(Any, self)
        terms = stem.terms(x.permute(0, 2, 3, 1))
        for layer in layers:
            if isinstance(layer, ResidualBlock):
                terms = layer.fused(terms)
            else:  # A maximum commutes with the bias.
                terms = terms._replace(x=layer(terms.x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
        return terms.activated(norm)[1].mean((1, 2))
