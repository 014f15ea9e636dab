"""Augmentation of series, in their own units. The host draws, and the training device applies."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from cpc.modalities.augmenter import Draws
from cpc.modalities.noise import draw_noise, shifted
from cpc.modalities.series.settings import SeriesAugmentConfig
from encoders.errors import InputError
from encoders.io.names import column_name
from encoders.io.tables.reading import NONE
from encoders.io.tables.sheet import positional_names
from encoders.messages import some

# The axes of one sensor vary about alike. Unnamed channels that differ by more are not taken for one.
ALIKE_DEVIATIONS = 3.0
MOST_UNNAMED_GROUPS = 4


def find_axes(signals: Sequence[str], typed: Sequence[str], deviation: np.ndarray) -> tuple[str, ...]:
    """List the signals of 3-axis sensors three by three: those typed, or names that differ in x, y and z."""
    known = {column_name(name): name for name in signals}
    if [name.casefold() for name in typed] == [NONE]:
        return (NONE,)
    if typed:
        names = [column_name(name) for name in typed]
        if len(names) % 3 or len(set(names)) < len(names) or not set(names) <= known.keys():
            raise InputError(f"--axes takes signals three by three, each once. They are {some(signals, 30)}.")
        return tuple(known[name] for name in names)
    if tuple(signals) == positional_names(len(signals)):
        if len(signals) % 3 or len(signals) > 3 * MOST_UNNAMED_GROUPS:
            return (NONE,)
        triples = deviation.reshape(-1, 3)
        return tuple(signals) if (triples.max(1) < ALIKE_DEVIATIONS * triples.min(1)).all() else (NONE,)
    found: list[str] = []
    for name in known:
        for match in re.finditer("x", name):
            group = [known.get(name[: match.start()] + axis + name[match.end() :], "") for axis in "xyz"]
            if all(group) and not set(group) & set(found):
                found += group
    return tuple(found) or (NONE,)


def axis_groups(signals: Sequence[str], axes: Sequence[str]) -> np.ndarray:
    """Give the numbers of the signals that turn together, as (groups, 3)."""
    numbers = [signals.index(name) for name in axes if name in signals]
    return np.array(numbers[: len(numbers) // 3 * 3], int).reshape(-1, 3)


def draw_time_warp(
    lengths: np.ndarray, width: int, most: float, least_length: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw where each window is read at a speed that drifts, and give the new lengths too."""
    first, last = (1 + most) ** rng.uniform(-1, 1, (2, len(lengths), 1))
    speeds = first + (last - first) * np.linspace(0, 1, width)
    places, ends = speeds.cumsum(1) - speeds[:, :1], lengths[:, None] - 1
    keeps_enough = (places <= ends).sum(1, keepdims=True) >= np.minimum(least_length, lengths[:, None])
    places = np.where(keeps_enough, places, np.arange(width))
    places += rng.random((len(lengths), 1)) * (ends - places[:, -1:]).clip(0)
    return np.minimum(places, ends), (places <= ends + 1e-6).sum(1)


def draw_variation(
    config: SeriesAugmentConfig, groups: np.ndarray, shape: Sequence[int], rng: np.random.Generator
) -> Draws:
    """Draw one view of (batch, time, signals). An effect that is off has no entry."""
    (batch, length, signals), draws = shape, Draws()
    if config.turn and len(groups):
        axes = rng.standard_normal((batch, 3))
        angles = np.radians(config.turn) * rng.random((batch, 1))
        turns = Rotation.from_rotvec(axes / np.linalg.norm(axes, axis=1, keepdims=True) * angles)
        draws |= {"turn": turns.as_matrix(), "axes": groups}
    if config.scale:
        draws["gain"] = (1 + config.scale) ** rng.uniform(-1, 1, (batch, 1, 1))
        # A vector is scaled about its origin, and anything else about its mean.
        draws["centred"] = ~np.isin(np.arange(signals), groups)
    if config.signal_jitter:
        draws["jitter"] = config.signal_jitter * rng.random((batch, 1, 1))
        draws |= draw_noise("noise", "normal", batch, length * signals, rng)
    return draws


def vary(x: Tensor, mean: Tensor, deviation: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
    """Make one view of (batch, time, signals). What is missing stays so."""
    if "turn" in draws:
        axes = draws["axes"]
        vectors = x[..., axes]
        missing = vectors.isnan()
        # Not a matrix product, which a GPU would round to three digits.
        turned = (torch.where(missing, mean[axes], vectors)[..., None] * draws["turn"][:, None, None]).sum(3)
        x = x.index_copy(2, axes.flatten(), turned.masked_fill(missing, torch.nan).flatten(2))
    if "gain" in draws:
        centre = mean * draws["centred"]
        x = torch.addcmul(centre, x - centre, draws["gain"])
    if "jitter" in draws:
        x = torch.addcmul(x, shifted(draws, "noise").view_as(x), draws["jitter"] * deviation)
    return x
