"""Strided convolutions of (batch, time, channels), with their norm and ReLU, as suits each device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.activation import add_norm_relu, relu
from encoders.networks.numerics import is_eager_on_cpu, is_fused

# oneDNN's strided convolutions run at half a matrix product's rate, except on AMD's processors with AVX-512,
# which MKL's products do not use.
CPU_CONVOLVES_QUICKLY = torch.backends.cpu.get_cpu_capability() == "AVX512" and "Intel" not in str(
    torch.cpu.get_capabilities().get("cpu_name")
)
# Winograd's F(4, 2) evaluates at these points and at infinity. For few outputs, its weights cost too much.
TILE, POINTS, LEAST_TILED_OUTPUTS = 4, (0.0, 1.0, -1.0, 0.5), 256
# Tensor cores read rows whose length is a multiple of this.
ALIGNED_INPUTS = 8


def _powers(count: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])


_OF_INPUTS, _OF_WEIGHTS, _OF_PRODUCTS = (
    torch.tensor(each.tolist(), dtype=torch.float64)
    for each in (np.linalg.inv(_powers(TILE + 1)).T, _powers(2), _powers(TILE).T)
)


def convolve_narrow(x: Tensor, conv: nn.Conv1d, layer: Geometry, norm: nn.Module) -> Tensor:
    """Convolve few input channels, where kernels are slow, as one product."""
    padded = F.pad(x, (0, 0, layer.padding, layer.padding))
    seen, weight = padded.unfold(1, layer.receptive_field, layer.hop).flatten(2), conv.weight.flatten(1)
    if x.is_cuda:
        filling = (0, -seen.shape[2] % ALIGNED_INPUTS)
        seen, weight = F.pad(seen, filling), F.pad(weight, filling)
    return _activated(partial(F.linear, seen, weight), conv.get_parameter("bias"), norm)


def convolve_wide(x: Tensor, conv: nn.Conv1d, layer: Geometry, norm: nn.Module) -> Tensor:
    """Convolve many input channels, with a kernel that is two hops long."""
    frames, bias = layer.frames(x.shape[1]), conv.get_parameter("bias")
    # With no norm to follow, a CPU is quicker with the channels first.
    if not x.is_cpu or (CPU_CONVOLVES_QUICKLY and not isinstance(norm, nn.Identity)):
        return _activated(partial(_convolve_channels_last, x, conv.weight, layer), bias, norm)
    # Half precision is too coarse for the differences that tiles take.
    if CPU_CONVOLVES_QUICKLY or len(x) * frames < LEAST_TILED_OUTPUTS or not is_eager_on_cpu(x):
        return relu(norm(conv(x.mT).mT))
    # The items lie end to end, and the last tile of each is not used.
    hops = TILE * (frames // TILE + 2)
    padded = F.pad(x, (0, 0, layer.padding, hops * layer.hop - layer.padding - x.shape[1]))
    tiled = _Tiles.apply(padded.reshape(-1, TILE, layer.hop * x.shape[2]), conv.weight, bias)
    return relu(norm(tiled.view(len(x), hops, -1)[:, :frames]))


def _activated(convolve: Callable[[Tensor | None], Tensor], bias: Tensor, norm: nn.Module) -> Tensor:
    """`convolve` takes the bias. A frame's norm is too short a sum for our kernel to gain."""
    if is_fused(bias) and isinstance(norm, nn.Identity):
        return add_norm_relu(convolve(None), bias, None, norm)[1]
    return relu(norm(convolve(bias)))


class _Tiles(torch.autograd.Function):
    """Winograd's F(4, 2) gives four outputs from five products, where the plain method takes eight.

    torch's own gradient of this spends a fifth of an update on copies.
    """

    @staticmethod
    def forward(ctx: Any, tiles: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        inputs = _mixed(_OF_INPUTS[:, :TILE], tiles)
        inputs[:-1, TILE] += tiles[1:, 0]  # Only infinity sees into the next tile.
        of_taps = torch.kron(_OF_WEIGHTS, torch.eye(weight.shape[2] // 2)).to(weight)
        kernels = _mixed(of_taps, weight.mT).view(len(weight), TILE + 1, -1)
        ctx.save_for_backward(inputs, kernels, of_taps)
        products = _at_each_point(inputs, kernels.permute(2, 1, 0))
        return _mixed(_OF_PRODUCTS, products).add_(bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, kernels, of_taps = ctx.saved_tensors
        of_products = _mixed(_OF_PRODUCTS.T, gradient)
        of_kernels = _at_each_point(of_products.permute(2, 1, 0), inputs).view(len(kernels), len(of_taps), -1)
        of_inputs = _at_each_point(of_products, kernels)
        of_tiles = _mixed(_OF_INPUTS[:, :TILE].T, of_inputs)
        of_tiles[1:, 0] += of_inputs[:-1, TILE]
        return of_tiles, of_kernels.mT.bmm(of_taps.expand(len(kernels), -1, -1)), gradient.sum((0, 1))


def _mixed(mix: Tensor, matrices: Tensor) -> Tensor:
    return mix.to(matrices).expand(len(matrices), -1, -1).bmm(matrices)


def _at_each_point(left: Tensor, right: Tensor) -> Tensor:
    """(a, points, b) times (b, points, c). A batched product would share five unevenly among threads."""
    products = left.new_empty(*left.shape[:2], right.shape[2])
    for point in range(left.shape[1]):
        torch.mm(left[:, point], right[:, point], out=products[:, point])
    return products


def _convolve_channels_last(x: Tensor, weight: Tensor, layer: Geometry, bias: Tensor | None) -> Tensor:
    """(batch, time, channels) is a channels-last image of height 1, so nothing is transposed in memory."""
    image = x[:, None].permute(0, 3, 1, 2)
    y = F.conv2d(image, weight[:, :, None], bias, stride=(1, layer.hop), padding=(0, layer.padding))
    return y.permute(0, 2, 3, 1).squeeze(1)
