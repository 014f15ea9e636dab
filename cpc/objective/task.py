"""What the contrastive loss is given, and what it returns. Nothing here tells the kind of input."""

from typing import NamedTuple

from torch import Tensor

# A positive and an equal negative are summed in different orders. Rounding must not break that tie.
TIE_EPSILONS = 32


class Bank(NamedTuple):
    """Holds further negatives for every query.

    Old entries cannot be pushed away, so pulling the positives against them would be a one-sided
    force, and it collapses the encoder. The candidates therefore get the gradient of the loss
    without the bank; the queries get that of the whole loss.
    """

    keys: Tensor
    """(entries, dim)."""
    ids: Tensor
    """(entries,); UNUSED marks an empty slot."""
    weight: float
    """In the softmax, all entries together count this many times as much as a query's own negatives."""
    hardest: int = 0
    """Above 0, each query keeps only this many entries: those that it scores highest."""


class Task(NamedTuple):
    """Says who is compared with whom. Queries come in blocks, which share their negatives."""

    positives: Tensor
    """(blocks, queries): each query's positive, as an index into the candidates."""
    weights: Tensor
    """(blocks, queries): each query's share of the loss; 0 masks it."""
    negatives: Tensor
    """(blocks, n), or (1, n) for all blocks: indices into the candidates, or UNUSED."""
    ids: Tensor
    """(candidates,): a negative with the positive's id is the positive, and is left out."""
    bank: Bank | None = None
    symbols: int = 0
    """Above 0, an id modulo this is its token. A copy of the right token stays in the loss, and is a hit."""


class Scores(NamedTuple):
    """Holds the loss, and (blocks, queries) values for each query."""

    loss: Tensor
    """The weighted sum of `losses`. Only this is differentiable."""
    losses: Tensor
    hits: Tensor
    """1 where the positive beat every negative. A tie is a miss."""
    chance_hits: Tensor
    chance_losses: Tensor
