"""Whether features depend on where a recording starts, or on the pieces in which it is computed."""

import torch
from torch import Tensor

from cpc.modalities.bench import Bench, Check, change, judge, worst

# A context without a finite field has forgotten its start once the error is this share of its size.
FORGOTTEN = 0.05
LONGEST_BURN_IN, SHIFT = 2048, 37
# Chunks change the order of sums, and a recurrent network carries that rounding along.
CHUNK_ROUNDING = 1e-3


def shift_check(bench: Bench, pool: Tensor) -> Check:
    """Check that latents from `pool` give the same contexts with and without others before them."""
    field = bench.model.context.field
    if bench.model.spec.network.is_of_cells:
        error = change(bench.downwards(pool).roll(1, 1), bench.downwards(pool.roll(1, 1)))
        finding = f"Moving the cells changes their contexts by {error:.2g} of their size."
        return judge("shift", error, CHUNK_ROUNDING, finding, "Look for absolute positions.")
    if field is None and bench.is_grid:
        return Check(
            "shift", None, None, None, "This context sees all rows above, so it depends on its place."
        )
    frames = LONGEST_BURN_IN + SHIFT if field is None else field + 2
    shift, pool = 2 if bench.is_grid else SHIFT, pool.flatten(0, -2)
    shape = (4, shift + frames, *[2] * bench.is_grid)
    latent = pool[torch.randint(len(pool), shape, generator=bench.generator)]
    early, late = bench.downwards(latent)[:, shift:], bench.downwards(latent[:, shift:])
    if field is not None:
        error = change(early[:, field - 1 :], late[:, field - 1 :])
        finding = (
            f"Once its field of {field:,} frames is full, a shift changes the context by {error:.2g} of "
            "its size."
        )
        return judge(
            "shift", error, CHUNK_ROUNDING, finding, "Look for absolute positions, or a wider field."
        )
    errors = (early - late).transpose(0, 1).flatten(1).square().mean(1).sqrt() / (
        early.square().mean().sqrt() + 1e-12
    )
    burn_in = max(
        (frame + 1 for frame, error in enumerate(errors.tolist()) if not error <= FORGOTTEN), default=0
    )
    return judge(
        "shift",
        burn_in,
        LONGEST_BURN_IN,
        "The context's burn-in is "
        f"{'over ' * (burn_in > LONGEST_BURN_IN)}{min(burn_in, LONGEST_BURN_IN):,} frames: "
        f"until then, where a recording starts changes it by more than {FORGOTTEN:.0%}.",
        "Look for absolute positions, or a state that never decays.",
    )


def chunk_check(bench: Bench) -> Check:
    """Check that features computed in pieces equal those of the whole."""
    whole, pieces = bench.whole_and_in_pieces()
    error = worst([change(a.cpu(), b) for a, b in zip(whole[:2], pieces, strict=True)])
    return judge(
        "chunks",
        error,
        CHUNK_ROUNDING,
        f"Features computed in pieces differ from whole ones by {error:.2g} of their size.",
        "Long recordings would get other features than short ones. Mend the failures above.",
    )
