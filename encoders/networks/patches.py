"""The patch grid, and encoders that see one patch at a time."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.networks.norms import optional_norm
from encoders.networks.numerics import full_precision
from encoders.networks.resnet import ResNet
from encoders.networks.vit import VisionTransformer
from encoders.spec import ImageSpec, NetworkSpec

# ITU-R 601, as in JPEG and Pillow.
LUMA = (0.299, 0.587, 0.114)
# The small encoder's filters move by about this share of a patch, whatever its size.
SMALL_STRIDE = 1 / 6


def cut_patches(images: Tensor, geometry: Geometry) -> Tensor:
    """(batch, height, width, 3) -> (batch, rows, cols, size, size, 3)."""
    size, stride = geometry.receptive_field, geometry.hop
    return images.unfold(1, size, stride).unfold(2, size, stride).permute(0, 1, 2, 4, 5, 3).contiguous()


def luma(pixels: Tensor) -> Tensor:
    """(..., 3) -> (..., 1)."""
    red, green, blue = pixels.split(1, dim=-1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


class SmallNet(nn.Sequential):
    """One convolution, the maximum of each filter in each quarter of the patch, then a perceptron."""

    def __init__(self, channels: int, patch_size: int, network: NetworkSpec) -> None:
        super().__init__()
        width, self.dim = network.encoder_width, network.latent_dim
        stride = max(1, round(patch_size * SMALL_STRIDE))
        # With the remainder, the last position ends at the patch's edge.
        kernel = min(max(3, 2 * stride + patch_size % stride), patch_size)
        positions = (patch_size - kernel) // stride + 1
        side = 2 if positions > 2 else 1
        self.append(nn.Conv2d(channels, width, kernel, stride))
        self.append(nn.MaxPool2d(math.ceil(positions / side), positions // side))
        self.extend([nn.ReLU(inplace=True), _FlattenChannelsLast()])
        for index in range(max(1, network.encoder_layers - 1)):
            self.append(nn.Linear(self.dim if index else side * side * width, self.dim))
            self.append(optional_norm(self.dim, network.encoder_norm == "layer"))
            self.append(nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        convolve, pool, *rest = self
        # CPUs pool slowly in half precision.
        with full_precision(x.device) if x.is_cpu else nullcontext():
            x = pool(convolve(x))
        for layer in rest:
            x = layer(x)
        return x


class _FlattenChannelsLast(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class PatchEncoder(nn.Module):
    """Patches (..., size, size, 3) in 0..1 -> latents (..., dim).

    Each patch is a batch item of its own, so its latent cannot depend on its place or its neighbours.
    """

    def __init__(self, image: ImageSpec, network: NetworkSpec, custom: nn.Module | None) -> None:
        super().__init__()
        self.geometry, self.grey, self.kind = image.grid, image.grey, network.encoder
        channels, size = 1 if image.grey else 3, self.geometry.receptive_field
        self.net: nn.Module
        if custom is not None:
            self.net, self.dim = custom.cpu(), _output_width(custom, channels, self.geometry)
            return
        net = (
            (SmallNet if self.kind == "small" else VisionTransformer)(channels, size, network)
            if self.kind in ("small", "vit")
            else ResNet(self.kind, channels, size, network.encoder_norm == "layer")
        )
        self.net, self.dim = net.to(memory_format=torch.channels_last), net.dim

    def forward(self, patches: Tensor) -> Tensor:
        x = patches.flatten(0, -4)
        x = luma(x) if self.grey else x
        x = x if self.kind == "custom" else 4 * x - 2  # Photographs then have about unit variance.
        return self.net(x.permute(0, 3, 1, 2)).unflatten(0, patches.shape[:-3])


def declared_geometry(module: nn.Module) -> Geometry:
    geometry = getattr(module, "geometry", None)
    if not isinstance(geometry, Geometry) or geometry.padding:
        raise InputError(
            "Give your encoder the attribute `geometry = encoders.Geometry(stride, patch_size)`."
        )
    return geometry


def _output_width(module: nn.Module, channels: int, geometry: Geometry) -> int:
    if declared_geometry(module) != geometry:
        raise InputError(f"This model's patches have {geometry}, but your encoder has {module.geometry}.")
    trial, was_training = torch.zeros(2, channels, *[geometry.receptive_field] * 2), module.training
    with torch.no_grad():
        latent = module.eval()(trial)
    module.train(was_training)
    if latent.ndim != 2 or len(latent) != 2:
        raise InputError(
            f"Your encoder should turn patches {tuple(trial.shape)} into (2, dim), "
            f"but it gave {tuple(latent.shape)}."
        )
    return int(latent.shape[1])
