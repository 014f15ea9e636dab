"""The contrastive cross-entropy, as matrix products over chunks.

Each chunk holds whole rows of logits, so its softmax and its gradient are finished before the next chunk
starts. Only the gradients of the queries and candidates outlive it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from cpc.objective.negatives import UNUSED
from cpc.objective.task import TIE_EPSILONS, Scores, Task

# Numbers per chunk: a CPU wants them in its cache, and a GPU wants few kernel launches.
CPU_CHUNK, GPU_CHUNK = 1 << 19, 1 << 26
# Fewer rows than this make a product with a large bank wait on memory.
MIN_ROWS = 128
# exp() below this adds nothing in any precision, and denormal results are slow on CPUs.
LOWEST_LOGIT = -50.0


class _NegativeScores(NamedTuple):
    """One chunk of queries against one set of negatives. All but `exponentials` are (blocks, rows)."""

    exponentials: Tensor
    """(blocks, rows, n): exp(logit - peak)."""
    mass: Tensor
    peak: Tensor
    """The highest logit, the positive's included."""
    best: Tensor
    """The highest logit of a negative."""
    size: Tensor
    copies: Tensor
    """How many negatives are the positive's token."""


def left_out(positive_ids: Tensor, ids: Tensor) -> Tensor:
    """Mark the negatives (blocks, rows, n) that are the positive itself, or empty slots."""
    return (positive_ids[..., None] == ids[:, None]).logical_or_((ids == UNUSED)[:, None])


def keep_hardest(logits: Tensor, count: int) -> Tensor:
    """Set all but each row's `count` highest logits to minus infinity, in place."""
    kept = logits.topk(count, sorted=False)
    return logits.fill_(-torch.inf).scatter_(2, kept.indices, kept.values)


def _score_negatives(
    queries: Tensor,
    positive_logit: Tensor,
    positive_ids: Tensor,
    keys: Tensor,
    ids: Tensor,
    symbols: int,
    hardest: int = 0,
) -> _NegativeScores:
    excluded = left_out(positive_ids, ids)
    size = ids.shape[1] - excluded.sum(2, dtype=queries.dtype)
    logits = (queries @ keys.mT).masked_fill_(excluded, -torch.inf)
    if 0 < hardest < logits.shape[2]:
        logits, size = keep_hardest(logits, hardest), size.clamp_max(hardest)
    best, copies = logits.amax(2), torch.zeros_like(size)
    peak = torch.maximum(best, positive_logit)
    if symbols:
        is_copy = ((positive_ids % symbols)[..., None] == (ids % symbols)[:, None]) & (logits > -torch.inf)
        best, copies = logits.masked_fill(is_copy, -torch.inf).amax(2), is_copy.sum(2, dtype=size.dtype)
    exponentials = logits.sub_(peak[..., None]).clamp_min_(LOWEST_LOGIT).exp_()
    return _NegativeScores(exponentials, exponentials.sum(2), peak, best, size, copies)


class ChunkScorer:
    """Fills in the per-query results and the gradients, one chunk at a time."""

    def __init__(self, queries: Tensor, candidates: Tensor, task: Task, needs_gradient: bool) -> None:
        self.queries, self.candidates, self.task = queries, candidates, task
        self.needs_gradient = needs_gradient
        self.results = candidates.new_empty(*queries.shape[:2], len(Scores._fields) - 1)
        self.query_gradient = queries.new_empty(queries.shape if needs_gradient else 0)
        self.candidate_gradient = candidates.new_zeros(candidates.shape if needs_gradient else 0)

    def score(self) -> None:
        """Score every chunk."""
        for blocks, row_slices in self._chunks():
            self._score_blocks(blocks, row_slices)

    def _chunks(self) -> Iterator[tuple[slice, list[slice]]]:
        """Several whole blocks where they fit, else one block in slices of rows."""
        blocks, rows, dim = self.queries.shape
        columns = max(dim, self.task.negatives.shape[1] + (len(self.task.bank.ids) if self.task.bank else 0))
        budget = CPU_CHUNK if self.queries.device.type == "cpu" else GPU_CHUNK
        rows_at_once = max(MIN_ROWS, budget // columns)
        blocks_at_once = max(1, rows_at_once // rows)
        row_slices = [slice(row, row + rows_at_once) for row in range(0, rows, rows_at_once)]
        for block in range(0, blocks, blocks_at_once):
            yield slice(block, block + blocks_at_once), row_slices

    def _score_blocks(self, blocks: slice, row_slices: list[slice]) -> None:
        addresses = self.task.negatives[blocks]
        indices = addresses.clamp_min(0)
        negatives = _rows(self.candidates, indices)
        ids = self.task.ids[indices].masked_fill_(addresses == UNUSED, UNUSED)
        negative_gradient = torch.zeros_like(negatives, dtype=self.results.dtype)
        for rows in row_slices:
            self._score_chunk((blocks, rows), negatives, ids, negative_gradient)
        if self.needs_gradient:
            self.candidate_gradient.index_add_(0, indices.flatten(), negative_gradient.flatten(0, 1))

    def _score_chunk(
        self, chunk: tuple[slice, slice], negatives: Tensor, ids: Tensor, negative_gradient: Tensor
    ) -> None:
        queries, indices = self.queries[chunk], self.task.positives[chunk]
        positives, positive_ids = _rows(self.candidates, indices), self.task.ids[indices]
        positive_logit = torch.linalg.vecdot(queries, positives)
        own = _score_negatives(queries, positive_logit, positive_ids, negatives, ids, self.task.symbols)
        total = own.mass + (positive_logit - own.peak).exp()
        losses = total.log() + (own.peak - positive_logit)
        best, count, weighted_count, copies = own.best, own.size, own.size, own.copies

        if self.needs_gradient:
            # A logit's gradient is its softmax, less one for the positive. Scaling the narrow queries
            # instead of the wide exponentials saves a pass over the chunk.
            weights, mass = self.task.weights[chunk][..., None], own.mass[..., None]
            scale = weights / total[..., None]
            gradient = self.query_gradient[chunk]
            torch.mul((positives * -mass).baddbmm_(own.exponentials, negatives), scale, out=gradient)
            scaled = queries * scale
            negative_gradient.baddbmm_(own.exponentials.mT, scaled)
            self.candidate_gradient.index_add_(0, indices.flatten(), scaled.mul_(-mass).flatten(0, 1))

        if bank := self.task.bank:
            old = _score_negatives(
                queries,
                positive_logit,
                positive_ids,
                bank.keys,
                bank.ids[None],
                self.task.symbols,
                bank.hardest,
            )
            bank_weight = bank.weight * own.size * (old.size > 0)
            bank_term = (old.mass * bank_weight / old.size.clamp_min(1)).log() + (old.peak - positive_logit)
            losses = torch.logaddexp(losses, bank_term)
            best, count, weighted_count = (
                best.maximum(old.best),
                count + old.size,
                weighted_count + bank_weight,
            )
            copies = copies + old.copies
            if self.needs_gradient:
                bank_gradient = (old.exponentials @ bank.keys).div_(old.mass[..., None]).sub_(positives)
                gradient.lerp_(bank_gradient.mul_(weights), (bank_term - losses).exp()[..., None])

        rounding = torch.finfo(queries.dtype).eps * queries.norm(dim=2) * positives.norm(dim=2)
        hits = positive_logit > best + TIE_EPSILONS * rounding
        self.results[chunk] = torch.stack(
            [losses, hits, (1 + copies) / (1 + count), weighted_count.log1p()], dim=2
        )


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return table.index_select(0, indices.flatten()).view(*indices.shape, -1)
