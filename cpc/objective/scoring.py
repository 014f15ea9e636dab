"""The contrastive cross-entropy. Its gradient is found in the forward pass, so no logits are kept."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from cpc.objective.chunks import ChunkScorer
from cpc.objective.fused import FusedScorer
from cpc.objective.task import Scores, Task
from cpc.runtime.device import allowing_tf32
from encoders.networks.numerics import full_precision, is_fused


def contrast(queries: Tensor, candidates: Tensor, task: Task) -> Scores:
    """Score queries (blocks, queries, dim) against candidates (candidates, dim) by dot product."""
    shape = queries.shape[:2]
    if len(task.negatives) == 1:
        queries = queries.reshape(1, -1, queries.shape[2])
        task = task._replace(positives=task.positives.reshape(1, -1), weights=task.weights.reshape(1, -1))
    dtype = torch.promote_types(queries.dtype, torch.float32)
    needs_gradient = torch.is_grad_enabled() and (queries.requires_grad or candidates.requires_grad)
    # fp16 is too narrow for a gradient that has not met the loss scale yet.
    is_bf16 = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16
    queries = queries.to(torch.bfloat16 if is_fused(queries) and is_bf16 else dtype)
    # Only the fused scorer can tell a tie after the tensor cores have rounded it.
    exact = (
        allowing_tf32(queries.device, False) if queries.is_cuda and not is_fused(queries) else nullcontext()
    )
    with full_precision(queries.device), exact:
        loss, results = _Contrast.apply(queries, candidates.to(dtype), task, needs_gradient)
    return Scores(loss, *results.view(*shape, -1).unbind(2))


class _Contrast(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, candidates: Tensor, task: Task, needs_gradient: bool
    ) -> tuple[Tensor, Tensor]:
        scorer = (FusedScorer if is_fused(queries) else ChunkScorer)(
            queries, candidates, task, needs_gradient
        )
        scorer.score()
        ctx.save_for_backward(scorer.query_gradient, scorer.candidate_gradient)
        ctx.mark_non_differentiable(scorer.results)
        return (scorer.results[..., 0] * task.weights).sum(), scorer.results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor, Tensor, None, None]:
        query_gradient, candidate_gradient = ctx.saved_tensors
        return query_gradient * upstream, candidate_gradient * upstream, None, None
