"""Strided convolutions of (batch, time, channels), each in the form that is fastest somewhere."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from encoders.geometry import Geometry

# oneDNN's strided convolutions run at half a matrix product's rate, except on AMD's processors with AVX-512,
# which MKL's products do not use.
CPU_CONVOLVES_QUICKLY = torch.backends.cpu.get_cpu_capability() == "AVX512" and "Intel" not in str(
    torch.cpu.get_capabilities().get("cpu_name")
)
# Winograd's F(4, 2) evaluates at these points and at infinity. For few outputs, its weights cost too much.
TILE, POINTS, LEAST_TILED_OUTPUTS = 4, (0.0, 1.0, -1.0, 0.5), 256


def _powers(count: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])


_OF_INPUTS, _OF_WEIGHTS, _OF_PRODUCTS = (
    torch.tensor(each.tolist(), dtype=torch.float64)
    for each in (np.linalg.inv(_powers(TILE + 1)).T, _powers(2), _powers(TILE).T)
)


def convolve_wide(x: Tensor, weight: Tensor, bias: Tensor, layer: Geometry) -> Tensor:
    """For many input channels, and a kernel that is two hops long."""
    if x.device.type != "cpu" or CPU_CONVOLVES_QUICKLY:
        return convolve_channels_last(x, weight, bias, layer)
    # Half precision is too coarse for the differences that tiles take.
    if len(x) * layer.frames(x.shape[1]) < LEAST_TILED_OUTPUTS or torch.is_autocast_enabled("cpu"):
        return convolve_by_halves(x, weight, bias, layer)
    return convolve_by_tiles(x, weight, bias, layer)


class _ToPoints(torch.autograd.Function):
    """(tiles, TILE, width) to each tile's values at the points. Only infinity sees into the next tile.

    torch's own gradient of overlapping windows would take a seventh of an update.
    """

    @staticmethod
    def forward(_: Any, blocks: Tensor) -> Tensor:
        values = _OF_INPUTS[:, :TILE].to(blocks).expand(len(blocks), -1, -1) @ blocks
        values[:-1, TILE] += blocks[1:, 0]
        return values

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        blocks = _OF_INPUTS[:, :TILE].T.to(gradient).expand(len(gradient), -1, -1) @ gradient
        blocks[1:, 0] += gradient[:-1, TILE]
        return blocks


def convolve_by_tiles(x: Tensor, weight: Tensor, bias: Tensor, layer: Geometry) -> Tensor:
    """Four outputs from five products, where their halves take eight."""
    frames, width = layer.frames(x.shape[1]), layer.hop * x.shape[2]
    hops = TILE * (frames // TILE + 2)  # The items lie end to end, and the last tile of each is not used.
    blocks = F.pad(x, (0, 0, layer.padding, hops * layer.hop - layer.padding - x.shape[1]))
    inputs = _ToPoints.apply(blocks.view(-1, TILE, width))
    halves = weight.unflatten(2, (2, layer.hop)).permute(2, 0, 3, 1).reshape(2, -1)
    kernels = (_OF_WEIGHTS.to(x) @ halves).view(TILE + 1, -1, width)
    # A batched product would give each thread whole matrices, and five do not divide evenly.
    products = torch.stack(list(map(F.linear, inputs.unbind(1), kernels)), 1)
    tiles = torch.baddbmm(bias, _OF_PRODUCTS.to(x).expand(len(inputs), -1, -1), products)
    return tiles.view(len(x), hops, -1)[:, :frames]


def convolve_as_product(x: Tensor, weight: Tensor, bias: Tensor, layer: Geometry) -> Tensor:
    """For few input channels, where convolution kernels are slow and return channels first."""
    patches = F.pad(x, (0, 0, layer.padding, layer.padding)).unfold(1, layer.receptive_field, layer.hop)
    return F.linear(patches.flatten(2), weight.flatten(1), bias)


def convolve_by_halves(x: Tensor, weight: Tensor, bias: Tensor, layer: Geometry) -> Tensor:
    """A kernel is two hops long, so one product scores each hop of input against both of its halves."""
    hops = layer.frames(x.shape[1]) + 1
    blocks = F.pad(x, (0, 0, layer.padding, hops * layer.hop - layer.padding - x.shape[1]))
    halves = weight.unflatten(2, (2, layer.hop)).permute(2, 0, 3, 1).reshape(2 * len(weight), -1)
    first, second = F.linear(blocks.reshape(len(x), hops, -1), halves).chunk(2, dim=2)
    return (first[:, :-1] + second[:, 1:]).add_(bias)


def convolve_channels_last(x: Tensor, weight: Tensor, bias: Tensor, layer: Geometry) -> Tensor:
    """(batch, time, channels) is a channels-last image of height 1, so nothing is transposed in memory."""
    image = x[:, None].permute(0, 3, 1, 2)
    y = F.conv2d(image, weight[:, :, None], bias, stride=(1, layer.hop), padding=(0, layer.padding))
    return y.permute(0, 2, 3, 1)[:, 0]
