"""A memory bank of past latents."""

import torch
from torch import Tensor, nn

from cpc.objective.negatives import UNUSED


class MemoryBank(nn.Module):
    """This is a ring buffer. Slots that were never written have the id UNUSED, and the loss skips them.

    Entries are centred on the mean of their own batch, and the loss centres the current batch too.
    Otherwise the encoder's drift since they were stored would give every one of them away.
    `weight` and `hardest` are explained in `task.Bank`.
    """

    latents: Tensor
    ids: Tensor
    written: Tensor

    def __init__(self, size: int, dim: int, weight: float = 1.0, hardest: int = 0) -> None:
        super().__init__()
        self.weight, self.hardest = weight, hardest
        self.register_buffer("latents", torch.zeros(size, dim))
        self.register_buffer("ids", torch.full((size,), UNUSED))
        self.register_buffer("written", torch.tensor(0))

    @torch.no_grad()
    def push(self, latents: Tensor, ids: Tensor, valid: Tensor) -> None:
        """Replace the oldest entries by the rows of latents (n, dim) that the mask `valid` picks.

        No shape depends on the mask, so a GPU never has to tell the host how many there are.
        """
        size, running_count = len(self.ids), valid.cumsum(0)
        count = running_count[-1]
        latents = torch.where(valid[:, None], latents.to(self.latents.dtype), 0)
        latents = latents - latents.sum(0) / count.clamp_min(1)
        ranks = (count - size).clamp_min(0) + torch.arange(min(size, len(ids)), device=ids.device)
        rows = torch.searchsorted(running_count, ranks + 1).clamp_max(len(ids) - 1)
        slots, used = (self.written + ranks) % size, ranks < count
        self.latents[slots] = torch.where(used[:, None], latents[rows], self.latents[slots])
        self.ids[slots] = torch.where(used, ids[rows], self.ids[slots])
        self.written += count
