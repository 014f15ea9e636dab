"""Fills the memory bank after each update, from the encoder or from a moving average of it."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cpc.objective.bank import MemoryBank
from cpc.runtime.world import World
from cpc.training.planner import Plan
from cpc.training.stages import Stages


class Targets(NamedTuple):
    """Holds what one part of the batch leaves for the bank."""

    view: Tensor
    lengths: Tensor | None
    latent: Tensor


class BankFiller:
    """Fills the bank from the global batch in its own order, so that it is the same on every rank."""

    def __init__(self, bank: MemoryBank, stages: Stages, momentum: float, world: World) -> None:
        self._bank, self._stages, self._rate, self._world = bank, stages, 1 - momentum, world
        self._head = stages.objective.head
        # All that lies between the input and an entry of the bank.
        self._current = nn.ModuleDict({"encoder": stages.model.encoder, "project": self._head.project})
        self.average = copy.deepcopy(self._current).requires_grad_(False) if momentum else None

    def reset_average(self) -> None:
        """Set the moving average to the encoder's present weights."""
        if self.average is not None:
            self.average.load_state_dict(self._current.state_dict())

    @torch.no_grad()
    def fill(self, targets: list[Targets], plan: Plan, was_applied: Tensor) -> None:
        """Push this update's targets into the bank.

        An update that was skipped leaves the bank and the average as they are.
        """
        latents, networks = [each.latent for each in targets], self.average or self._current
        if self.average is not None:
            rate = was_applied * self._rate
            for slow, fast in zip(self.average.parameters(), self._current.parameters(), strict=True):
                slow.lerp_(fast, rate)
            latents = [
                self._stages.encode(view, lengths, self.average["encoder"]) for view, lengths, _ in targets
            ]
        keys = [
            self._world.gather(self._head.comparable(networks["project"](latent.float())), part.share.sizes)
            for latent, part in zip(latents, plan.parts, strict=True)
        ]
        rows = torch.arange(plan.ids[0].numel(), device=plan.ids.device) // plan.ids.shape[2:].numel()
        valid = (rows < plan.frames[:, None]) & was_applied
        self._bank.push(torch.cat(keys).flatten(0, -2), plan.ids.flatten(), valid.flatten())
