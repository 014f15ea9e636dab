"""Which frames of the batch serve as negatives for each window.

The choice is made on the host from lengths alone, so the device never has to report back.
Frames are addressed as `window * frames + t`.
"""

from typing import Literal

import numpy as np

Policy = Literal["recording", "image", "row", "group", "batch", "mixed", "others", "group-others"]
UNUSED = -1


def choose_negatives(
    policy: Policy,
    sample: int | None,
    lengths: np.ndarray,
    frames: int,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Choose addresses (windows, n), filled up with UNUSED, or (1, n) if all windows share them.

    `sample=None` takes every eligible frame. `mixed` takes half from the own window and half from
    the others: with no `sample`, the whole own window and as many others.
    """
    windows = len(lengths)
    if policy == "recording" and sample is None:
        own = np.arange(max(1, lengths.max()))
        return np.where(own < lengths[:, None], np.arange(0, windows * frames, frames)[:, None] + own, UNUSED)
    if not policy.startswith("group") or groups is None:
        groups = np.arange(windows)
    # Listing the valid frames group by group makes every policy's pool one (cyclic) range of the list.
    order = np.argsort(groups, kind="stable")
    addresses = order[:, None] * frames + np.arange(frames)
    valid = addresses[np.arange(frames) < lengths[order, None]]
    if policy == "batch" and sample is None:
        return valid[None]
    edges = np.concatenate([[0], lengths[order].cumsum()])
    start = edges[np.searchsorted(groups[order], groups, side="left")]
    size = edges[np.searchsorted(groups[order], groups, side="right")] - start
    if policy == "batch":
        start, size = np.zeros_like(start), np.full_like(size, len(valid))
    if policy.endswith("others"):
        if policy == "others":
            start, size = np.zeros_like(start), np.full_like(size, len(valid))
        count = size - lengths
        places = _sample(np.arange(len(valid)), start, count, count if sample is None else sample, rng)
        # The pool was one window too short. Those from the own window on move past it.
        places += (places >= edges[np.argsort(order), None]) * lengths[:, None]
        return np.where(places == UNUSED, UNUSED, valid[places])
    if policy != "mixed":
        return _sample(valid, start, size, size if sample is None else sample, rng)
    own = _sample(valid, start, size, size if sample is None else (sample + 1) // 2, rng)
    others = _sample(valid, start + size, len(valid) - size, size if sample is None else sample // 2, rng)
    return np.concatenate([own, others], axis=1)


def most_negatives(policy: Policy, sample: int | None, windows: int, frames: int) -> int:
    """Give the length of the longest list that a policy makes, whatever the lengths, groups and draws."""
    if policy == "mixed":
        own, others = (frames, frames) if sample is None else ((sample + 1) // 2, sample // 2)
        return min(own, frames) + max(1, min(others, (windows - 1) * frames))
    pool = frames * (1 if policy in ("recording", "image", "row") else windows)
    return min(pool, sample or pool)


def _sample(
    valid: np.ndarray, start: np.ndarray, size: np.ndarray, wanted: np.ndarray | int, rng: np.random.Generator
) -> np.ndarray:
    """Distinct frames from each range, every frame equally likely: one from each of `wanted` strata."""
    count = np.minimum(wanted, size)[:, None]
    slots = np.arange(max(1, count.max()))
    size, strata = np.maximum(size, 1)[:, None], np.maximum(count, 1)
    low, high = slots * size // strata, (slots + 1) * size // strata
    # Strata differ in width by one; a random rotation keeps that from favouring any frame.
    rotation = rng.integers(size)
    picks = (low + (rng.random(low.shape) * (high - low)).astype(np.int64) + rotation) % size
    return np.where(slots < count, valid[(start[:, None] + picks) % len(valid)], UNUSED)
