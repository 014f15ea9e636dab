"""How the global batch is divided: into parts that accumulate, and each part among the ranks.

Every rank draws the whole batch's random choices and keeps its own rows of them. So the windows and
their augmentation do not depend on how the batch is divided.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cpc.config.training import TrainConfig
from cpc.objective.table import takes_pairs
from cpc.runtime.world import World
from encoders.errors import InputError


class Share(NamedTuple):
    """Rows of the global batch."""

    own: range
    """What this rank encodes in one forward pass."""
    pool: range
    """What its negatives are drawn from."""
    gathered: range
    """The latents that its loss reads. Beyond `own`, they are gathered from the other ranks."""
    sizes: tuple[int, ...]
    """Of every rank's `own`."""


def divide(config: TrainConfig, world: World) -> list[Share]:
    """Give this rank's share of each part of the batch."""
    batch, run, objective = config.schedule.batch_size, config.run, config.objective
    if batch < run.accumulate * world.size:
        raise InputError(
            f"--batch-size {batch} is for all processes together, and cannot be divided among {world.size} "
            f"of them with --accumulate {run.accumulate}. Raise it to {run.accumulate * world.size} or more."
        )
    # The bank's centring, the slow task and a teacher need the whole pool, even where the negatives do not.
    needs_pool = objective.bank_size or objective.lasting_weight or config.transfer.teacher
    stays_within_item = objective.negatives in ("recording", "image", "row") and not needs_pool
    together, parts = 1, []
    if takes_pairs(config.model):
        stays_within_item, together = False, 2 if batch >= 2 * run.accumulate * world.size else 1
    for rows in _split(range(batch), run.accumulate, together):
        shares = _split(rows, world.size, together)
        own = shares[world.rank]
        pool = own if objective.local_negatives else rows
        parts.append(Share(own, pool, own if stays_within_item else pool, tuple(map(len, shares))))
    return parts


def own_rows(parts: list[Share]) -> list[int]:
    """List the rows of the global batch that this rank encodes."""
    return [row for part in parts for row in part.own]


def take(values: np.ndarray, rows: range, among: range) -> np.ndarray:
    """Take the share of `rows` in an array that has equally many entries for each row of `among`."""
    each = len(values) // len(among)
    return values[(rows.start - among.start) * each : (rows.stop - among.start) * each]


def _split(rows: range, count: int, together: int) -> list[range]:
    edges = (rows.start + len(rows) // together * index // count * together for index in range(count))
    return [range(start, stop) for start, stop in pairwise([*edges, rows.stop])]
