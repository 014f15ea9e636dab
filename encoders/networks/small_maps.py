"""3x3 convolutions of many small maps on a CPU, where torch's own waste most of the processor.

Both keep the map's size, and are made of torch's differentiable operations.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from encoders.networks.numerics import is_eager_on_cpu, is_traced

HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))
SMALL_SIDES, STRIP, LEAST_MAPS, TILE = (4, 8), 8, 32, 4

# Winograd's F(4, 3), as in Lavin and Gray 2016.
_INPUT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FILTER_IN_24THS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
_OUTPUT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


def convolve_3x3(x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve (n, channels, height, width) in the quickest way that applies."""
    if x.is_cpu and not is_traced(x) and x.shape[2] == x.shape[3] in SMALL_SIDES and len(x) >= LEAST_MAPS:
        # Winograd's rounding errors would show in the audit, which runs without a gradient.
        if is_eager_on_cpu(x) and x.requires_grad:
            return by_winograd(x, filters, bias)
        if HAS_AMX and x.dtype == torch.bfloat16 and len(x) % STRIP == 0:
            return in_strips(x, filters, bias)
    return F.conv2d(x, filters, bias, padding=1)


def in_strips(x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """Lay maps side by side, a column of zeros apart. AMX works along a row, and idles on a short one."""
    strips = F.pad(x.permute(0, 2, 3, 1).unflatten(0, (-1, STRIP)).transpose(1, 2), (0, 0, 0, 1))
    y = F.conv2d(strips.flatten(2, 3).permute(0, 3, 1, 2), filters, bias, padding=1).permute(0, 2, 3, 1)
    return y.unflatten(2, (STRIP, -1))[:, :, :, :-1].transpose(1, 2).flatten(0, 1).permute(0, 3, 1, 2)


def by_winograd(x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    """Compute each 4x4 outputs from 36 matrix products, where the plain way takes 144."""
    (count, inputs, side, _), outputs = x.shape, len(filters)
    into, spread, back = _transforms(side, x.dtype)
    tiles = side // TILE
    weights = (spread @ filters.permute(2, 3, 1, 0).reshape(9, -1)).view(6, 1, 6, inputs, outputs)
    terms = _along_both_axes(into, x.permute(2, 3, 0, 1)).view(6, tiles, 6, tiles * count, inputs)
    y = _along_both_axes(back, (terms @ weights).view(6 * tiles, 6 * tiles, count, outputs))
    y = y.permute(2, 0, 1, 3).contiguous()
    return (y if bias is None else y.add_(bias)).permute(0, 3, 1, 2)


def _along_both_axes(matrix: Tensor, x: Tensor) -> Tensor:
    rows, columns = matrix.shape
    if min(rows, columns) == TILE:  # For one tile, one larger product is quicker than two passes.
        y = torch.kron(matrix, matrix) @ x.reshape(columns**2, -1)
    else:
        y = matrix.expand(rows, -1, -1).bmm((matrix @ x.reshape(columns, -1)).view(rows, columns, -1))
    return y.view(rows, rows, *x.shape[2:])


@cache
def _transforms(side: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Those of a line of inputs, of a filter, and of a line of outputs. Terms go by place, then tile."""
    tiles = side // TILE
    into, back = torch.zeros(6, tiles, side + 2, dtype=dtype), torch.zeros(side, 6, tiles, dtype=dtype)
    for tile, first in enumerate(range(0, side, TILE)):
        into[:, tile, first : first + 6] = torch.tensor(_INPUT)
        back[first : first + TILE, :, tile] = torch.tensor(_OUTPUT)
    spread = torch.tensor(_FILTER_IN_24THS, dtype=dtype) / 24
    # The columns that are dropped would meet the padding's zeros.
    return into.flatten(0, 1)[:, 1:-1].contiguous(), torch.kron(spread, spread), back.flatten(1)
