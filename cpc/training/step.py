"""One update of Contrastive Predictive Coding.

Precision, recomputation and other processes wrap the stages (stages.py), and a CUDA graph wraps the whole
(runner.py). The batch arrives with every random choice made (planner.py), so nothing here draws or waits.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cpc.training.bank_filler import BankFiller, Targets
from cpc.training.optimiser import Optimiser
from cpc.training.planner import BatchPart, Plan
from cpc.training.stages import Stages


class Forward(NamedTuple):
    """Holds the results of one forward pass."""

    loss: Tensor
    tally: Tensor
    """The stacked `Tally` of InfoNCE."""
    targets: Targets


def forward(stages: Stages, part: BatchPart) -> Forward:
    """Compute the loss of one part of the batch."""
    batch = part.batch
    context_view, target_view = stages.augment(batch)
    latent = stages.encode(context_view, batch.lengths)  # z
    targets = latent if target_view is context_view else stages.encode(target_view, batch.lengths)
    context = stages.summarise(latent, batch)  # c
    result = stages.contrast(context, targets, part)  # InfoNCE
    loss = result.loss
    if stages.extra_loss is not None:
        loss = loss + stages.extra_loss(latent, context, batch.frames, part.weight)
    return Forward(loss, torch.stack(result.tally), Targets(target_view, batch.lengths, targets.detach()))


def update(
    stages: Stages,
    optimiser: Optimiser,
    bank: BankFiller | None,
    plan: Plan,
    forward: Callable[[Stages, BatchPart], Forward] = forward,
) -> Tensor:
    """Learn from one batch, and give its tally. A batch has several parts only under --accumulate."""
    tallies, targets = [], []
    optimiser.zero_grad()
    for part in plan.parts:
        out = forward(stages, part)
        optimiser.backward(out.loss * part.weight)
        tallies.append(out.tally)
        targets += [] if bank is None else [out.targets]
    was_applied = optimiser.step(plan.learning_rate)
    if bank is not None:
        bank.fill(targets, plan, was_applied)
    return sum(tallies[1:], tallies[0])
