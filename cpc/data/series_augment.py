"""Augmentation of series, in their own units. The arrays are small, so the host does it all."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from cpc.data.config import SeriesAugmentConfig
from encoders.errors import InputError
from encoders.messages import some
from encoders.tabular.reading import NONE
from encoders.tabular.sheet import positional_names
from encoders.text import column_name

# The axes of one sensor vary about alike. Unnamed channels that differ by more are not taken for one.
ALIKE_DEVIATIONS = 3.0
MOST_UNNAMED_GROUPS = 4


def find_axes(signals: Sequence[str], typed: Sequence[str], deviation: np.ndarray) -> tuple[str, ...]:
    """Three by three: names that differ only in an x, y and z."""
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


def warp_time(
    x: np.ndarray, lengths: np.ndarray, most: float, least_length: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each window of (batch, time, signals) at a speed that drifts. A faster window comes out shorter."""
    first, last = (1 + most) ** rng.uniform(-1, 1, (2, len(x), 1))
    speeds = first + (last - first) * np.linspace(0, 1, x.shape[1])
    places, ends = speeds.cumsum(1) - speeds[:, :1], lengths[:, None] - 1
    keeps_enough = (places <= ends).sum(1, keepdims=True) >= np.minimum(least_length, lengths[:, None])
    places = np.where(keeps_enough, places, np.arange(x.shape[1]))
    places += rng.random((len(x), 1)) * (ends - places[:, -1:]).clip(0)
    lengths, places = (places <= ends + 1e-6).sum(1), np.minimum(places, ends)
    below, above = (
        x[np.arange(len(x))[:, None], index.astype(int)] for index in (np.floor(places), np.ceil(places))
    )
    return below + (above - below) * (places % 1).astype(np.float32)[..., None], lengths


def vary(
    x: np.ndarray,
    config: SeriesAugmentConfig,
    groups: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """One view of (batch, time, signals). `groups` is (n, 3) signals, which all turn together."""
    x, centre = x.copy(), mean.copy()
    centre[groups] = 0  # A vector is scaled about its origin, and anything else about its mean.
    if config.turn and len(groups):
        axes = rng.standard_normal((len(x), 3))
        angles = np.radians(config.turn) * rng.random((len(x), 1))
        turns = Rotation.from_rotvec(axes / np.linalg.norm(axes, axis=1, keepdims=True) * angles).as_matrix()
        vectors = x[..., groups]
        missing = np.isnan(vectors)
        turned = np.where(missing, mean[groups], vectors).reshape(len(x), -1, 3) @ turns.astype(np.float32)
        x[..., groups] = np.where(missing, np.nan, turned.reshape(vectors.shape))
    if config.scale:
        x = centre + (x - centre) * ((1 + config.scale) ** rng.uniform(-1, 1, (len(x), 1, 1))).astype(
            np.float32
        )
    if config.signal_jitter:
        level = config.signal_jitter * rng.random((len(x), 1, 1), np.float32)
        x += rng.standard_normal(x.shape, np.float32) * (level * deviation)
    return x
