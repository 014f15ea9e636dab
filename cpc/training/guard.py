"""Counts the updates whose gradient was not finite, and keeps fp16's loss scale.

It all stays on the device.
"""

import torch
from torch import Tensor, nn

from encoders.errors import InputError

MAX_SKIPPED_IN_A_ROW = 5
# As in torch's GradScaler: the scale halves at an overflow, and doubles over 2,000 good updates.
FIRST_LOSS_SCALE, MAX_LOSS_SCALE, LOSS_SCALE_GROWTH = 2.0**16, 2.0**24, 2 ** (1 / 2000)


class Guard(nn.Module):
    """Its buffers are saved in checkpoints."""

    skipped: Tensor
    """Since the last row of metrics."""
    skipped_in_a_row: Tensor
    """Stays at its limit once there, so the host can look at any later time."""
    loss_scale: Tensor

    def __init__(self, scales_loss: bool) -> None:
        super().__init__()
        self.scales_loss = scales_loss
        self.register_buffer("skipped", torch.tensor(0))
        self.register_buffer("skipped_in_a_row", torch.tensor(0))
        self.register_buffer("loss_scale", torch.tensor(FIRST_LOSS_SCALE))

    def has_diverged(self) -> bool:
        """Say whether too many updates in a row were skipped. This waits for the device."""
        return bool(self.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW)

    def count(self, skips: Tensor) -> None:
        """Note whether an update was skipped."""
        self.skipped += (failed := skips)
        if self.scales_loss:
            # An overflow is how the scale finds its level, and a failure only when it can fall no further.
            failed = failed & (self.loss_scale <= 1)
            self.loss_scale.mul_(torch.where(skips, 0.5, LOSS_SCALE_GROWTH)).clamp_(1, MAX_LOSS_SCALE)
        stays = failed | (self.skipped_in_a_row == MAX_SKIPPED_IN_A_ROW)
        self.skipped_in_a_row.add_(1).mul_(stays).clamp_max_(MAX_SKIPPED_IN_A_ROW)


def divergence(step: int) -> InputError:
    """Make the complaint about a run that has diverged."""
    return InputError(
        f"Training diverged: by update {step}, {MAX_SKIPPED_IN_A_ROW} updates in a row were non-finite. "
        "They were skipped, and the last checkpoint is intact. Resume with --precision fp32, or start a "
        "new run from this one with --init and a lower --learning-rate and any --muon-rate."
    )
