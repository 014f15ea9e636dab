"""A fixed random sample of labelled items, so that a quick look costs the same on any amount of data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cpc.evaluation.labels import Labelled
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import Source

# Longer recordings are sampled in pieces of this many frames.
PIECE_FRAMES = 1500


class Budget(NamedTuple):
    """Limits what is sampled from each split."""

    items: int
    frames: int
    """Of audio, through the model."""
    rows: int
    """For the classifier."""


QUICK = Budget(items=2500, frames=80_000, rows=15_000)


def thin(source: Source, labelled: Sequence[Labelled], budget: Budget) -> list[Labelled]:
    """Sample labelled items, or pieces of them, to fit a budget. What fits is returned as it is."""
    rng = np.random.default_rng(0)
    if not isinstance(source, SequenceSource):
        return [labelled[index] for index in np.sort(rng.permutation(len(labelled))[: budget.items])]
    if len(labelled) <= budget.items and sum(len(each.rows) for each in labelled) <= budget.frames:
        return list(labelled)
    pieces = [
        (each, range(len(each.rows))[first : first + PIECE_FRAMES])
        for each in labelled
        for first in range(0, len(each.rows), PIECE_FRAMES)
        if each.rows[first : first + PIECE_FRAMES].max() >= 0
    ]
    order = rng.permutation(len(pieces))[: budget.items]
    fitting = np.searchsorted(np.cumsum([len(pieces[index][1]) for index in order]), budget.frames, "right")
    return [_piece(source, *pieces[index]) for index in np.sort(order[: max(1, fitting)])]


def _piece(source: SequenceSource, whole: Labelled, frames: range) -> Labelled:
    rows = whole.rows[frames.start : frames.stop].copy()
    kept, rows[rows >= 0] = np.unique(rows[rows >= 0], return_inverse=True)
    return Labelled(source.cut(whole.recording, frames), rows, whole.labels[kept])
