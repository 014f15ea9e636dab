"""AdamW behind a guard that skips non-finite gradients. On a GPU, the host never learns which."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from cpc.training.config import TrainConfig

MAX_SKIPPED_IN_A_ROW = 5
# As in torch's GradScaler: the scale halves at an overflow, and doubles over 2,000 good updates.
FIRST_LOSS_SCALE, MAX_LOSS_SCALE, LOSS_SCALE_GROWTH = 2.0**16, 2.0**24, 2 ** (1 / 2000)


def make_optimiser(owner: nn.Module, config: TrainConfig, device: torch.device) -> torch.optim.AdamW:
    schedule, groups = config.schedule, defaultdict(list)
    for name, weight in owner.named_parameters():
        share, decays = 1.0, weight.ndim > 1 and not name.endswith("bias")
        if config.model.network.context == "transformer" and name.startswith("model.context."):
            share = min(1.0, schedule.transformer_rate / schedule.learning_rate)
        if weight.requires_grad:
            groups[share, schedule.weight_decay * decays].append(weight)
    described: list[dict[str, Any]] = [
        {"params": weights, "rate_share": share, "weight_decay": decay}
        for (share, decay), weights in groups.items()
    ]
    return torch.optim.AdamW(described, fused=True, capturable=device.type == "cuda")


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

    def step(self, optimiser: torch.optim.AdamW, learning_rate: Tensor | float) -> Tensor:
        """Returns whether the gradient was applied."""
        weights = [w for group in optimiser.param_groups for w in group["params"] if w.grad is not None]
        gradients = [weight.grad for weight in weights]
        if self.scales_loss:
            torch._foreach_div_(gradients, self.loss_scale)
        norm = nn.utils.get_total_norm(gradients)
        if self.clip_norm is not None:
            nn.utils.clip_grads_with_norm_(weights, self.clip_norm, norm)
        finite = norm.isfinite()
        for group in optimiser.param_groups:
            group["lr"] = group["rate_share"] * learning_rate
        # This is how torch's GradScaler tells a fused optimiser to skip.
        optimiser.found_inf = (~finite).float()  # type: ignore[attr-defined]
        optimiser.step()
        optimiser.zero_grad()
        self._count(finite)
        return finite

    def _count(self, finite: Tensor) -> None:
        self.skipped += ~finite
        failed = ~finite
        if self.scales_loss:
            # An overflow is how the scale finds its level, and a failure only when it can fall no further.
            failed = failed & (self.loss_scale <= 1)
            self.loss_scale.mul_(torch.where(finite, LOSS_SCALE_GROWTH, 0.5)).clamp_(1, MAX_LOSS_SCALE)
        stays = failed | (self.skipped_in_a_row == MAX_SKIPPED_IN_A_ROW)
        self.skipped_in_a_row.add_(1).mul_(stays).clamp_max_(MAX_SKIPPED_IN_A_ROW)
