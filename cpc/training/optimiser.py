"""From a loss to new weights: the backward pass, the sum over ranks, clipping, and AdamW or Muon."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from cpc.config.training import TrainConfig
from cpc.modalities.pretrained_encoder import Pieces
from cpc.training.gradient_sum import GradientSum
from cpc.training.guard import Guard
from cpc.training.muon import Muon

# Their weights map vectors to vectors, unlike a table of embeddings or of biases.
MUON_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.RNNBase)

_Groups = defaultdict[tuple[float, float], list[Tensor]]


class Optimiser:
    """Steps several of torch's optimisers as one, and skips a gradient that is not finite.

    On CUDA, the host never learns which updates were skipped.
    """

    def __init__(
        self,
        members: list[Optimizer],
        clip_norm: float | None,
        guard: Guard,
        gradient_sum: GradientSum | None = None,
    ) -> None:
        self.members, self._clip_norm, self._guard, self._gradient_sum = (
            members,
            clip_norm,
            guard,
            gradient_sum,
        )

    def zero_grad(self) -> None:
        """Free the gradients."""
        for member in self.members:
            member.zero_grad()

    def backward(self, loss: Tensor) -> None:
        """Add a loss's gradient, scaled up under fp16."""
        (loss * self._guard.loss_scale if self._guard.scales_loss else loss).backward()

    def step(self, learning_rate: Tensor) -> Tensor:
        """Apply the gradient, free it, and give whether it was finite."""
        if self._gradient_sum is not None:
            self._gradient_sum()
        groups = [group for member in self.members for group in member.param_groups]
        gradients = [w.grad for group in groups for w in group["params"] if w.grad is not None]
        # torch has no public way to treat a list of tensors in one kernel.
        if self._guard.scales_loss:
            torch._foreach_div_(gradients, self._guard.loss_scale)
        norm = nn.utils.get_total_norm(gradients, foreach=True if gradients[0].is_cuda else None)
        if self._clip_norm is not None:
            torch._foreach_div_(gradients, (norm / self._clip_norm).clamp_min_(1))
        failed = ~(finite := norm < torch.inf)
        rate = (
            learning_rate if learning_rate.is_cuda else learning_rate.item()
        )  # Only CUDA reads it on the device.
        for group in groups:
            group["lr"] = rate if group["rate_share"] == 1 else group["rate_share"] * rate
        # This is how torch's GradScaler tells a fused optimiser to skip. On MPS, some versions ignore it.
        found_inf = failed.float() if norm.is_cuda else None
        for member in self.members:
            member.found_inf = found_inf  # type: ignore[attr-defined]
            if norm.is_cuda or finite:
                member.step()
        self.zero_grad()
        self._guard.count(failed)
        return finite


def make_optimisers(owner: nn.Module, config: TrainConfig, device: torch.device) -> list[Optimizer]:
    """Make AdamW, and with --muon-rate Muon. A group's `rate_share` is its rate over --learning-rate."""
    schedule, slow_context = config.schedule, config.model.network.context == "transformer"
    layers = (each for each in owner.modules() if isinstance(each, MUON_LAYERS))
    matrices = {weight for layer in layers for weight in layer.parameters() if weight.ndim > 1}
    pretrained = {
        weight for each in owner.modules() if isinstance(each, Pieces) for weight in each.parameters()
    }
    by_adam, by_muon = _Groups(list), _Groups(list)
    for name, weight in owner.named_parameters():
        groups, rate = by_adam, schedule.learning_rate
        if weight in pretrained:
            rate = config.transfer.init_rate
        elif schedule.muon_rate and weight in matrices:
            groups, rate = by_muon, schedule.muon_rate
        elif slow_context and name.startswith("model.context."):
            rate = min(rate, schedule.transformer_rate)
        if weight.requires_grad:
            decays = weight.ndim > 1 and not name.endswith("bias")
            groups[rate / schedule.learning_rate, schedule.weight_decay * decays].append(weight)

    def described(groups: _Groups) -> list[dict[str, Any]]:
        return [{"params": own, "rate_share": key[0], "weight_decay": key[1]} for key, own in groups.items()]

    optimisers: list[Optimizer] = []
    if by_adam:
        optimisers.append(torch.optim.AdamW(described(by_adam), fused=True, capturable=device.type == "cuda"))
    if by_muon:
        optimisers.append(Muon(described(by_muon)))
    return optimisers
