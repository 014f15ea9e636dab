"""Sums the gradients of all ranks in one collective, which a graph can hold and a resume repeats exactly."""

from collections.abc import Iterable
from itertools import compress
from typing import cast

import torch
from torch import Tensor

from cpc.runtime.flat import apart, end_to_end
from cpc.runtime.world import World


class GradientSum:
    """Sums the ranks' gradients.

    With `may_differ`, the ranks confer on which weights have a gradient. A user's module may skip some.
    """

    def __init__(self, weights: Iterable[Tensor], world: World, may_differ: bool) -> None:
        self._weights, self._world, self._may_differ = (
            [each for each in weights if each.requires_grad],
            world,
            may_differ,
        )
        self._used = list[Tensor]()

    def __call__(self) -> None:
        if not self._may_differ:
            self._used = [each for each in self._weights if each.grad is not None]
        elif not self._weights[0].is_cuda or not torch.cuda.is_current_stream_capturing():
            is_used = self._world.highest(*(int(each.grad is not None) for each in self._weights))
            self._used = list(compress(self._weights, is_used))
        for weight in self._used:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        gradients = [cast(Tensor, each.grad) for each in self._used]
        total = self._world.add_up(end_to_end(gradients, self._used))
        torch._foreach_copy_(gradients, apart(total, self._used))
