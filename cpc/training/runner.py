"""Run an update on a device.

An update is hundreds of small kernels, and a GPU finishes each sooner than Python can launch the next. So on
CUDA, it is captured as a graph once for each set of shapes, and then replayed.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from cpc.runtime.world import World
from cpc.training.staging import DEVICE_LOCK, Inputs, Layout, Staged

log = logging.getLogger(__name__)

Update = Callable[[Inputs], Tensor]

# The first calls create optimiser state, and choose and compile kernels, which must not be captured.
CALLS_BEFORE_CAPTURE = 2
# Enough to hide the host's hiccups. More would only hold memory, and delay a stop.
MOST_UNDER_WAY = 4


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    output: Tensor


class CudaRunner:
    """Replays an update whose kernels depend on nothing but the shapes of its inputs.

    NCCL needs all ranks to capture the same calls, so the shapes must change at the same updates on all.
    """

    def __init__(self, device: torch.device, world: World, replays: bool) -> None:
        self._device, self._world, self.replays = device, world, replays
        self.graphs: dict[Layout, _Graph] = {}
        self._calls, self._under_way = Counter[Layout](), deque[torch.cuda.Event]()

    def __call__(self, update: Update, staged: Staged) -> Tensor:
        with torch.cuda.device(self._device):
            if len(self._under_way) == MOST_UNDER_WAY:
                self._under_way.popleft().synchronize()
            output = self._replay(update, staged) if self.replays else update(staged.tensors)
            self._under_way.append(torch.cuda.current_stream().record_event(torch.cuda.Event(blocking=True)))
        return output

    def give_up_if(self, reason: str | None) -> None:
        """Go on without graphs if any rank has a reason to."""
        if reason := next(filter(None, self._world.everyones(reason)), None):
            log.warning("Training without a CUDA graph, which is slower, because %s", reason)
            self.replays = False
            self.release()

    def release(self) -> None:
        """Free the graphs' memory. NCCL also cannot shut down while a graph holds its kernels."""
        if self.graphs:
            torch.cuda.synchronize(self._device)
            with DEVICE_LOCK:
                self.graphs.clear()
                torch.cuda.empty_cache()

    def _replay(self, update: Update, staged: Staged) -> Tensor:
        if staged.layout not in self.graphs:
            self._calls[staged.layout] += 1
            if self._calls[staged.layout] <= CALLS_BEFORE_CAPTURE:
                self.release()  # An eager call cannot use the graphs' memory, and both may not fit.
                return self._warm_up(update, staged)
            self.give_up_if(self._capture(update, staged))
            if not self.replays:
                return update(staged.tensors)
        graph, inputs, output = self.graphs[staged.layout]
        inputs.copy_(staged.arrived())
        graph.replay()
        return output.clone()

    def _warm_up(self, update: Update, staged: Staged) -> Tensor:
        """On the capture's stream, because libraries set up their workspaces per stream."""
        stream, inputs = _capturing_stream(self._device), staged.tensors
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            output = update(inputs)
        torch.cuda.current_stream().wait_stream(stream)
        return output.clone()

    def _capture(self, update: Update, staged: Staged) -> str | None:
        """Returns why it failed. A capture runs no kernel, so nothing has changed then."""
        graph, inputs = torch.cuda.CUDAGraph(), torch.empty_like(staged.buffer)
        # Outputs are copied out at once, so the graphs can share their working memory.
        pool = next((each.graph.pool() for each in self.graphs.values()), torch.cuda.graph_pool_handle())
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        random_state = generator.clone_state()
        try:
            # The outer stream is restored even where ending the capture fails.
            with (
                DEVICE_LOCK,
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, pool, _capturing_stream(self._device), "thread_local"),
            ):
                output = update(staged.layout.views(inputs))
        except RuntimeError as error:
            # torch leaves its generator and allocator capturing when CUDA has voided the capture.
            generator.graphsafe_set_state(random_state)
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
            return "its capture failed: " + str(error.__context__ or error).strip().partition("\n")[0]
        self.graphs[staged.layout] = _Graph(graph, inputs, output)
        return None


@cache
def _capturing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
