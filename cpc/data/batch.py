"""A training batch with all its random choices made: arrays on the host, and then tensors on the device."""

import math
from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cpc.data.sampler import HostBatch
from encoders.models.base import Model

A = TypeVar("A", np.ndarray, Tensor)
# Draws that the whole batch shares. All others have the same number of rows for each item.
SHARED_DRAWS = frozenset({"noise", "reflections", "padded", "axes", "centred"})


class Batch(NamedTuple, Generic[A]):
    """Every field has the items along its first axis, except for a few draws that all items share."""

    x: A
    """Windows (items, time, channels), zero past their lengths, or images (items, side, side, bands)."""
    lengths: A | None
    """(items,) valid samples. None means that nothing is padded."""
    frames: A
    """(items,) valid latents, or rows of them."""
    ids: A
    """(items, frames) or (items, rows, cols). The same moment has the same id in every batch."""
    context_draws: Mapping[str, A] = {}
    target_draws: Mapping[str, A] = {}
    """These two hold the parameters of each view's augmentation, by effect."""
    hidden: A | None = None
    """Shaped like `ids`: the latents that the context may not see."""
    scored: A | None = None
    """Shaped like `ids`: the latents that are predicted, where not all are."""
    symbols: A | None = None
    """(items, frames). With them, x is a table for each item, from which they pick its sequence."""
    negatives: A | None = None
    """(items, n) addresses of latents, or (1, n) for all items."""
    partners: A | None = None
    """(items,). The other window of an item's pair is so many rows further on. 0 means that it has none."""
    scale_weights: A | None = None
    """(items, 2): each item's weight in the loss of the fast time scale, and in that of the slow one."""
    teacher_bits: A | None = None
    """See `TeacherRows.bits`."""
    teacher_places: A | None = None
    """(items, frames): where the centre of each latent lies among those rows. Images have none."""
    teacher_weights: A | None = None
    """(items,): each item's weight in the loss of the teacher's targets, up to a common factor."""


def plain_batch(drawn: HostBatch, model: Model) -> Batch[np.ndarray]:
    """Count and name the latents that a model will make of a batch."""
    shape = model.latent_shape(drawn.x.shape[1])
    ids = (drawn.first_ids[:, None] + np.arange(math.prod(shape))).reshape(-1, *shape)
    if model.symbols:  # Ids then end in the token, so that the loss can tell a hit; see `Task.symbols`.
        ids = ids * model.symbols + drawn.x[..., 0]
    frames = model.count_frames(drawn.lengths)
    is_padded = len(shape) == 1 and drawn.lengths.min() < drawn.x.shape[1]
    batch = Batch(drawn.x, drawn.lengths if is_padded else None, frames, ids, partners=drawn.partners)
    if drawn.teacher is None:
        return batch
    places = drawn.teacher.places(model.geometry.centres(np.arange(shape[0]))) if len(shape) == 1 else None
    return batch._replace(teacher_bits=drawn.teacher.bits, teacher_places=places)


def as_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """Make CPU tensors, with floats as float32."""
    return {name: torch.from_numpy(x.astype(narrowed(x.dtype), copy=False)) for name, x in arrays.items()}


def narrowed(dtype: np.dtype) -> np.dtype:
    """Give the type that an array has on the device."""
    return np.dtype(np.float32) if dtype.kind == "f" else dtype
