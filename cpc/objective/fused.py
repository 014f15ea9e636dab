"""A chunk of the loss on a GPU: its products on the tensor cores, and all between them in one kernel."""

import torch
from torch import Tensor

from cpc.objective.chunks import ChunkScorer, keep_hardest, left_out
from cpc.objective.task import Task


class FusedScorer(ChunkScorer):
    """The products' factors have the queries' type. Logits, their softmax and all sums are float32."""

    def __init__(self, queries: Tensor, candidates: Tensor, task: Task, needs_gradient: bool) -> None:
        # The kernel always leaves a gradient: only training uses it.
        super().__init__(queries.contiguous(), candidates, task, True)
        self.candidates = candidates.to(queries.dtype).contiguous()
        self.bank_keys = None if task.bank is None else task.bank.keys.to(queries.dtype)

    def _score_chunk(
        self, chunk: tuple[slice, slice], negatives: Tensor, ids: Tensor, negative_gradient: Tensor
    ) -> None:
        task, queries, gradient = self.task, self.queries[chunk], self.query_gradient[chunk]
        logits, positives = _product(queries, negatives.mT), task.positives[chunk].contiguous()
        pushes, bank_logits = torch.empty_like(logits, dtype=queries.dtype), None
        bank_pushes, batch_shares = queries.new_empty(0), logits.new_empty(0)
        if (bank := task.bank) is not None:
            assert self.bank_keys is not None
            bank_logits = _product(queries.flatten(0, 1)[None], self.bank_keys.T[None]).view(
                *positives.shape, -1
            )
            if 0 < bank.hardest < len(bank.ids):
                bank_logits.masked_fill_(left_out(task.ids[positives], bank.ids[None]), -torch.inf)
                keep_hardest(bank_logits, bank.hardest)
            bank_pushes = torch.empty_like(bank_logits, dtype=queries.dtype)
            batch_shares = logits.new_empty(*positives.shape, 1)
        _softmax(
            [queries, self.candidates, task.ids.contiguous(), positives, task.weights[chunk].contiguous()],
            [logits, negatives, ids],
            [] if bank is None else [bank_logits, self.bank_keys, bank.ids],
            *(self.results[chunk], pushes, bank_pushes, batch_shares, gradient, self.candidate_gradient),
            0.0 if bank is None else bank.weight,
            task.symbols,
        )
        negative_gradient += _product(pushes.mT, queries)
        gradient.baddbmm_(pushes if bank is None else pushes.mul_(batch_shares), negatives)
        if self.bank_keys is not None:
            gradient.flatten(0, 1).addmm_(bank_pushes.flatten(0, 1), self.bank_keys)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """With the result in float32."""
    return left.bmm(right) if left.dtype == torch.float32 else torch.bmm(left, right, torch.float32)


@torch.library.custom_op(
    "cpc::contrast",
    mutates_args=("results", "pushes", "bank_pushes", "batch_shares", "query_gradient", "candidate_gradient"),
)
def _softmax(
    task: list[Tensor],
    batch: list[Tensor],
    bank: list[Tensor],
    results: Tensor,
    pushes: Tensor,
    bank_pushes: Tensor,
    batch_shares: Tensor,
    query_gradient: Tensor,
    candidate_gradient: Tensor,
    bank_weight: float,
    symbols: int,
) -> None:
    from cpc.objective.kernel import ROWS, contrast_rows

    blocks, rows, dim = task[0].shape
    contrast_rows[(blocks * -(-rows // ROWS),)](
        *(*task, *batch, *(bank or (None, None, None))),
        *(results, pushes, bank_pushes, batch_shares, query_gradient, candidate_gradient),
        *(rows, pushes.shape[-1], bank_pushes.shape[-1], bank_weight, symbols, dim, ROWS),
    )
