"""The kernels of encoders/networks/activation.py. An item is a few tiles, each of whole rows of channels.

A norm reads its item twice, first for the sums. The second read comes from the cache.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

# Timed on an H200. A norm's gradient holds many sums in registers, and does better with half a tile.
TILE_NUMBERS, NUMBERS_PER_WARP = 4096, 512


def layout(x: Tensor, has_norm: bool, is_gradient: bool) -> tuple[int, dict[str, Any]]:
    """Give the number of items, and the kernels' last arguments.

    With no norm, any tile will do as an item.
    """
    channels = x.shape[-1]
    width, rows = triton.next_power_of_2(channels), x.numel() // channels
    height = max(1, TILE_NUMBERS // (2 if has_norm and is_gradient else 1) // width)
    item_rows = rows // len(x) if has_norm else height
    return triton.cdiv(rows, item_rows), {
        "rows": rows,
        "CHANNELS": channels,
        "ITEM_ROWS": item_rows,
        "HEIGHT": min(height, triton.next_power_of_2(item_rows)),
        "WIDTH": width,
        "num_warps": min(16, height * width // NUMBERS_PER_WARP),
    }


@triton.jit
def _tile(
    item: tl.tensor,
    top: tl.tensor,
    rows: tl.tensor,
    CHANNELS: tl.constexpr,
    ITEM_ROWS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Where the item starts, the tile's places from there, and which of them exist."""
    row, channel = top + tl.arange(0, HEIGHT)[:, None], tl.arange(0, WIDTH)[None, :]
    inside = (row < tl.minimum(ITEM_ROWS, rows - item * ITEM_ROWS)) & (channel < CHANNELS)
    return item.to(tl.int64) * (ITEM_ROWS * CHANNELS), row * CHANNELS + channel, inside


@triton.jit
def _by_channel(values: tl.tensor, CHANNELS: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    channel = tl.arange(0, WIDTH)[None, :]
    return tl.load(values + channel, channel < CHANNELS, 0).to(tl.float32)


@triton.jit
def _sum(
    x: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    start: tl.tensor,
    places: tl.tensor,
    inside: tl.tensor,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Rounded as it would be stored, so that the backward pass sees the same numbers."""
    values = tl.load(x + start + places, inside, 0).to(tl.float32)
    if bias is not None:
        values += _by_channel(bias, CHANNELS, WIDTH)
    if skip is not None:
        values += tl.load(skip + start + places, inside, 0).to(tl.float32)
    return values.to(x.dtype.element_ty).to(tl.float32)


@triton.jit
def activate(
    x: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    total: tl.tensor,
    active: tl.tensor,
    moments: tl.tensor,
    EPS: tl.constexpr,
    rows: tl.tensor,
    CHANNELS: tl.constexpr,
    ITEM_ROWS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Add the bias and the skip connection to one item, normalise it, and apply the ReLU."""
    item = tl.program_id(0)
    if gain is not None:
        # Sums about one of the item's own numbers do not cancel, however large its mean.
        first = item.to(tl.int64) * (ITEM_ROWS * CHANNELS)
        pivot = tl.load(x + first).to(tl.float32) + tl.load(bias).to(tl.float32)
        if skip is not None:
            pivot += tl.load(skip + first).to(tl.float32)
        sums, squares = tl.zeros((HEIGHT, WIDTH), tl.float32), tl.zeros((HEIGHT, WIDTH), tl.float32)
        for top in range(0, ITEM_ROWS, HEIGHT):
            start, places, inside = _tile(item, top, rows, CHANNELS, ITEM_ROWS, HEIGHT, WIDTH)
            moved = tl.where(inside, _sum(x, bias, skip, start, places, inside, CHANNELS, WIDTH) - pivot, 0)
            sums += moved
            squares += moved * moved
        offset = tl.sum(sums) / (ITEM_ROWS * CHANNELS)
        variance = tl.maximum(tl.sum(squares) / (ITEM_ROWS * CHANNELS) - offset * offset, 0)
        mean, scale = pivot + offset, tl.rsqrt(variance + EPS)
        tl.store(moments + 2 * item, mean)
        tl.store(moments + 2 * item + 1, scale)
    for top in range(0, ITEM_ROWS, HEIGHT):
        start, places, inside = _tile(item, top, rows, CHANNELS, ITEM_ROWS, HEIGHT, WIDTH)
        values = _sum(x, bias, skip, start, places, inside, CHANNELS, WIDTH)
        if total is not None:
            tl.store(total + start + places, values, inside)
        if gain is not None:
            normed = (values - mean) * scale
            values = normed * _by_channel(gain, CHANNELS, WIDTH) + _by_channel(shift, CHANNELS, WIDTH)
        tl.store(active + start + places, tl.where(values < 0, 0, values), inside)  # A NaN stays one.


@triton.jit
def activate_gradient(
    x: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    moments: tl.tensor,
    of_total: tl.tensor,
    of_active: tl.tensor,
    of_x: tl.tensor,
    sums: tl.tensor,
    items: tl.tensor,
    rows: tl.tensor,
    CHANNELS: tl.constexpr,
    ITEM_ROWS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Compute the gradient of `activate`.

    Each program takes many items, and leaves one row of `sums` over them.
    """
    of_bias = tl.zeros((HEIGHT, WIDTH), tl.float32)
    if gain is not None:
        of_gain, of_shift = tl.zeros((HEIGHT, WIDTH), tl.float32), tl.zeros((HEIGHT, WIDTH), tl.float32)
        gains, shifts = _by_channel(gain, CHANNELS, WIDTH), _by_channel(shift, CHANNELS, WIDTH)
    item = tl.program_id(0)
    while item < items:
        if gain is not None:
            mean, scale = tl.load(moments + 2 * item), tl.load(moments + 2 * item + 1)
            along_ones, along_normed = 0.0, 0.0
            for top in range(0, ITEM_ROWS, HEIGHT):
                start, places, inside = _tile(item, top, rows, CHANNELS, ITEM_ROWS, HEIGHT, WIDTH)
                normed = (_sum(x, bias, None, start, places, inside, CHANNELS, WIDTH) - mean) * scale
                passed = tl.load(of_active + start + places, inside, 0).to(tl.float32)
                passed = tl.where(normed * gains + shifts <= 0, 0, passed)
                of_gain += passed * normed
                of_shift += passed
                along_ones += tl.sum(passed * gains) / (ITEM_ROWS * CHANNELS)
                along_normed += tl.sum(passed * gains * normed) / (ITEM_ROWS * CHANNELS)
        for top in range(0, ITEM_ROWS, HEIGHT):
            start, places, inside = _tile(item, top, rows, CHANNELS, ITEM_ROWS, HEIGHT, WIDTH)
            values = _sum(x, bias, None, start, places, inside, CHANNELS, WIDTH)
            gradient = tl.load(of_active + start + places, inside, 0).to(tl.float32)
            if gain is not None:
                normed = (values - mean) * scale
                gradient = tl.where(normed * gains + shifts <= 0, 0, gradient * gains)
                gradient = tl.where(inside, (gradient - along_ones - normed * along_normed) * scale, 0)
            else:
                gradient = tl.where(values <= 0, 0, gradient)
            if of_total is not None:
                gradient += tl.load(of_total + start + places, inside, 0).to(tl.float32)
            of_bias += gradient
            tl.store(of_x + start + places, gradient, inside)
        item += tl.num_programs(0)
    channel = tl.arange(0, WIDTH)
    own = sums + tl.program_id(0) * (CHANNELS if gain is None else 3 * CHANNELS) + channel
    tl.store(own, tl.sum(of_bias, 0), channel < CHANNELS)
    if gain is not None:
        tl.store(own + CHANNELS, tl.sum(of_gain, 0), channel < CHANNELS)
        tl.store(own + 2 * CHANNELS, tl.sum(of_shift, 0), channel < CHANNELS)
