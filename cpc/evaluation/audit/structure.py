"""Leaks that show when one part of the input is changed. These are quick, and hold for any weights."""

import logging
from bisect import bisect_left

import torch
from torch import Tensor

from cpc.modalities.bench import ROUNDING, Bench, Check, change, judge, on_bench, worst
from encoders.errors import InputError
from encoders.models.base import Model
from encoders.networks.grid_context import orient, restore

log = logging.getLogger(__name__)

CONTEXT_FRAMES, CONTEXT_ROWS = 12, 4


def structural_checks(bench: Bench) -> list[Check]:
    """Check that features ignore the future, the rest of the batch, and all beyond their field."""
    future, mates, reach = list[float](), list[float](), list[int]()
    # An image's frames are costly patches, so it gets just enough to lie on both sides of the middle one.
    middle = bench.geometry.edge_frames + bench.geometry.first_disjoint_step + (0 if bench.is_grid else 4)
    x = bench.noise(2, 2 * middle + 1)
    other, start = bench.unlike(x), middle * bench.geometry.hop - bench.geometry.padding
    field = range(start, start + bench.geometry.receptive_field)
    for _ in bench.modes():
        latent = bench.encode(x)
        context = bench.downwards(latent, middle + 1)
        later = bench.encode(_within(range(field.stop), x, other))
        kept = _unaffected(bench, middle + 1)
        future.append(change(context[:, kept], bench.downwards(later, middle + 1)[:, kept]))
        future += _future_of_context(bench, latent)
        beside = bench.encode(torch.cat([x[:1], other[1:]]))
        mates += [change(latent[0], beside[0]), change(context[0], bench.downwards(beside, middle + 1)[0])]
        reach.append(_reach(bench, x, other, latent, middle, field))
    return [
        judge(
            "future",
            worst(future),
            ROUNDING,
            f"{'Hidden' if bench.model.spec.network.is_masked else 'Later'} input changes a context by "
            f"{worst(future):.2g} of its size.",
            "The context can read its targets. Look for BatchNorm, a norm over time, or a mask that "
            "is off by one.",
        ),
        judge(
            "batch_mates",
            worst(mates),
            ROUNDING,
            f"Other items of the batch change the features by {worst(mates):.2g} of their size.",
            "Replace BatchNorm by a norm within each frame or patch, such as LayerNorm.",
        ),
        judge(
            "overlap",
            max(reach),
            0,
            f"A latent sees {'at least ' * bool(max(reach))}{max(reach):,} {bench.unit} beyond its "
            "declared field.",
            "Context and target then share more input than the geometry says. Correct it, or the encoder.",
        ),
    ]


def require_no_leaks(model: Model, device: torch.device, only_warns: bool) -> None:
    """Refuse a model that fails the structural checks, or only warn of it."""
    with on_bench(model, device) as bench:
        failed = [f"{check.name}: {check.detail}" for check in structural_checks(bench) if not check.passed]
    if failed:
        message = "\n  ".join(
            ["The model fails the audit, so its loss could fall without learning:", *failed]
        )
        if not only_warns:
            raise InputError(f"{message}\nTo train it all the same, give --allow-leaks.")
        log.warning("%s", message)


def _unaffected(bench: Bench, cut: int) -> slice:
    """The contexts that may not depend on latents from `cut` on: earlier ones, or all if they are hidden."""
    return slice(None if bench.model.spec.network.is_masked else cut)


def _within(kept: range, x: Tensor, other: Tensor) -> Tensor:
    """`x` on that stretch, and `other` around it."""
    mixed, stretch = other.clone(), slice(max(0, kept.start), kept.stop)
    mixed[:, stretch] = x[:, stretch]
    return mixed


def _future_of_context(bench: Bench, like: Tensor) -> list[float]:
    """The context network alone, cut at several places, and on a grid in each of its directions."""
    frames = CONTEXT_ROWS if bench.is_grid else CONTEXT_FRAMES
    shape = (2, *[frames] * (like.ndim - 2), like.shape[-1])
    latent, other = (torch.randn(shape, generator=bench.generator).to(like) for _ in range(2))
    network, changes = bench.model.spec.network, []
    for direction in range(network.directions):
        own = slice(direction * network.context_dim, (direction + 1) * network.context_dim)
        for cut in (1, frames // 2, frames - 1):
            mixed = restore(_within(range(cut), orient(latent, direction), 3 * other + 1), direction)
            before, after = (
                orient(bench.summarise(each, cut), direction)[:, _unaffected(bench, cut), ..., own]
                for each in (latent, mixed)
            )
            changes.append(change(before, after))
    if network.is_of_cells:  # Training hides nothing, so each context must leave out its own latent itself.
        mixed = latent.clone()
        mixed[:, 1, 2] = 3 * other[:, 1, 2] + 1
        changes.append(change(*(bench.summarise(each)[:, 1, 2] for each in (latent, mixed))))
    return changes


def _reach(bench: Bench, x: Tensor, other: Tensor, latent: Tensor, frame: int, field: range) -> int:
    """How far the field must be widened until nothing outside it moves the frame's latent."""

    def is_enough(margin: int) -> bool:
        moved = bench.encode(_within(range(field.start - margin, field.stop + margin), x, other))
        return change(latent[:, frame], moved[:, frame]) <= ROUNDING

    return (
        0
        if is_enough(0)
        else bisect_left(range(max(field.start, x.shape[1] - field.stop)), True, key=is_enough)
    )
