"""The optimisers, behind a guard that skips non-finite gradients. On CUDA, the host never learns which."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from cpc.config.training import TrainConfig
from cpc.training.muon import Muon

MAX_SKIPPED_IN_A_ROW = 5
# Their weights map vectors to vectors, unlike a table of embeddings or of biases.
MUON_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.RNNBase)
# As in torch's GradScaler: the scale halves at an overflow, and doubles over 2,000 good updates.
FIRST_LOSS_SCALE, MAX_LOSS_SCALE, LOSS_SCALE_GROWTH = 2.0**16, 2.0**24, 2 ** (1 / 2000)

_Groups = defaultdict[tuple[float, float], list[Tensor]]


def make_optimisers(owner: nn.Module, config: TrainConfig, device: torch.device) -> list[Optimizer]:
    """AdamW, and with --muon-rate Muon. A group's `rate_share` is its rate over --learning-rate."""
    schedule, slow_context = config.schedule, config.model.network.context == "transformer"
    layers = (each for each in owner.modules() if isinstance(each, MUON_LAYERS))
    matrices = {weight for layer in layers for weight in layer.parameters() if weight.ndim > 1}
    by_adam, by_muon = _Groups(list), _Groups(list)
    for name, weight in owner.named_parameters():
        groups, rate = by_adam, schedule.learning_rate
        if schedule.muon_rate and weight in matrices:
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


class Guard(nn.Module):
    """Applies finite gradients, counts the others, and keeps fp16's loss scale."""

    skipped: Tensor
    """Since the last row of metrics."""
    skipped_in_a_row: Tensor
    """Stays at its limit once there, so the host can look at any later time."""
    loss_scale: Tensor

    def __init__(self, clip_norm: float | None, scales_loss: bool) -> None:
        super().__init__()
        self.clip_norm, self.scales_loss = clip_norm, scales_loss
        self.register_buffer("skipped", torch.tensor(0))
        self.register_buffer("skipped_in_a_row", torch.tensor(0))
        self.register_buffer("loss_scale", torch.tensor(FIRST_LOSS_SCALE))

    def scaled(self, loss: Tensor) -> Tensor:
        return loss * self.loss_scale if self.scales_loss else loss

    def has_diverged(self) -> bool:
        """This waits for the device."""
        return bool(self.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW)

    def step(self, optimisers: list[Optimizer], learning_rate: Tensor | float) -> Tensor:
        """Returns whether the gradient was applied."""
        groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        gradients = [w.grad for group in groups for w in group["params"] if w.grad is not None]
        if self.scales_loss:
            torch._foreach_div_(gradients, self.loss_scale)
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        if self.clip_norm is not None:
            torch._foreach_div_(gradients, (norm / self.clip_norm).clamp_min_(1))
        failed = ~(finite := norm < torch.inf)
        for group in groups:
            group["lr"] = learning_rate if group["rate_share"] == 1 else group["rate_share"] * learning_rate
        # This is how torch's GradScaler tells a fused optimiser to skip. On MPS, some versions ignore it.
        found_inf = failed.float() if norm.is_cuda else None
        for optimiser in optimisers:
            optimiser.found_inf = found_inf  # type: ignore[attr-defined]
            if norm.is_cuda or finite:
                optimiser.step()
            optimiser.zero_grad()
        self._count(failed)
        return finite

    def _count(self, skips: Tensor) -> None:
        self.skipped += (failed := skips)
        if self.scales_loss:
            # An overflow is how the scale finds its level, and a failure only when it can fall no further.
            failed = failed & (self.loss_scale <= 1)
            self.loss_scale.mul_(torch.where(skips, 0.5, LOSS_SCALE_GROWTH)).clamp_(1, MAX_LOSS_SCALE)
        stays = failed | (self.skipped_in_a_row == MAX_SKIPPED_IN_A_ROW)
        self.skipped_in_a_row.add_(1).mul_(stays).clamp_max_(MAX_SKIPPED_IN_A_ROW)
