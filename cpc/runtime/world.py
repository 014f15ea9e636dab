"""The processes of a `torchrun` job, or a lone process. Rank 0 is the main rank: only it writes files."""

import importlib
import logging
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from cpc.runtime.console import FROM_ANY_RANK
from encoders.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")

# A rank may wait days for another's cache or probe. A dead process's sockets close, ending the wait.
PATIENCE = timedelta(days=14)


@dataclass
class World:
    """This is this process's place in its job, and its way to the others."""

    rank: int = 0
    size: int = 1
    control: Any = None
    """A group on the CPU for decisions, so that making one never waits for a GPU."""

    @property
    def is_main(self) -> bool:
        """This is true for the one rank that writes files."""
        return self.rank == 0

    def highest(self, *numbers: int) -> list[int]:
        """Give the maximum of each number over all ranks."""
        return self.vote(*numbers)()

    def everyones(self, value: T) -> list[T]:
        """Give every rank's value, in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.control)
        return values

    def on_main_rank(self, action: Callable[[], T]) -> T:
        """Run an action on the main rank alone. Every rank gets the main rank's result, or its complaint."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = action()
            except (InputError, OSError) as error:
                outcome = error
        if isinstance(outcome := self.everyones(outcome)[0], InputError | OSError):
            raise outcome
        return outcome

    def own(self, count: int) -> range:
        """Give this rank's share of `count` jobs."""
        return range(self.rank, count, self.size)

    def collect(self, own_results: Iterable[T], count: int) -> Iterator[T]:
        """Yield the results of all `count` jobs, in order, on the main rank. The others yield nothing."""
        results = iter(own_results)
        for first in range(0, count, self.size):
            arrived: list[Any] = [next(results, None)] * self.size
            if self.size > 1:
                dist.gather_object(arrived[0], arrived if self.is_main else None, 0, self.control)
            if self.is_main:
                yield from arrived[: count - first]

    def vote(self, *numbers: int) -> Callable[[], list[int]]:
        """Start `highest`. The result waits for the other ranks only when it is called."""
        if self.size == 1:
            return lambda: list(numbers)
        work = dist.all_reduce(
            shared := torch.tensor(numbers), dist.ReduceOp.MAX, self.control, async_op=True
        )
        return lambda: (work.wait(), shared.tolist())[1]

    def add_up(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over all ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, rows: Tensor, sizes: tuple[int, ...]) -> Tensor:
        """Join all ranks' rows, of which each has `sizes`.

        Each gets the gradient of every rank's use of them.
        """
        if self.size == 1:
            return rows
        padded = F.pad(rows, (*[0, 0] * (rows.ndim - 1), 0, max(sizes) - len(rows)))
        shares = _Gather.apply(padded).split(max(sizes))
        return torch.cat([share[:size] for share, size in zip(shares, sizes, strict=True)])

    @torch.no_grad()
    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give every rank the main rank's values, in place."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(shared := tensor.contiguous(), 0)
            tensor.copy_(shared)


ALONE = World()


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.shape, gathered = rows.shape, rows.new_empty(dist.get_world_size() * len(rows), *rows.shape[1:])
        dist.all_gather_into_tensor(gathered, rows.contiguous())
        return gathered

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        dist.reduce_scatter_tensor(own := gradient.new_empty(ctx.shape), gradient.contiguous())
        return own


@contextmanager
def joined(device: torch.device) -> Iterator[World]:
    """Join the job that `torchrun` started, or the process group that the caller has made."""
    starts = not (dist.is_available() and dist.is_initialized())
    if starts and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    if device.type == "mps":
        raise InputError("Several processes cannot share Apple's GPU. Use one, or give --device cpu.")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if problem := _unreachable():
        log.warning("%s", problem, extra=FROM_ANY_RANK)
    if starts:
        # torch imports this later anyway, and its default arguments would then keep the group alive for good.
        importlib.import_module("torch.distributed.nn")
        store, rank, size = next(dist.rendezvous("env://"))
        store = dist.PrefixStore(_name_of_attempt(store, rank, size), store)
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size
        )
    world = World(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=PATIENCE))
    yield world
    # After a failure this is skipped on purpose: it could wait for ranks that will never come.
    world.highest(0)
    dist.destroy_process_group(None if starts else world.control)
    # gloo's threads end with the last reference, and one that outlives Python may abort the process.
    world.control = None


def _unreachable() -> str | None:
    """gloo offers its peers the address of this host's name, which many systems map to the loopback."""
    if "GLOO_SOCKET_IFNAME" in os.environ or "MASTER_ADDR" not in os.environ:
        return None
    with suppress(OSError):
        own, main = map(socket.gethostbyname, (socket.gethostname(), os.environ["MASTER_ADDR"]))
        if own.startswith("127.") and not main.startswith("127."):
            return (
                f"The name {socket.gethostname()} resolves to {own}, which other machines cannot reach. If "
                "the job fails to connect, set GLOO_SOCKET_IFNAME on each to its interface, such as eth0."
            )
    return None


def _name_of_attempt(store: Any, rank: int, size: int) -> str:
    """A fresh name that all ranks share. torchrun may keep its store over a restart, with dead addresses.

    Its count of restarts differs between machines. So each rank asks under a random name of its own, and
    the main rank answers whatever names it finds until every rank has confirmed.
    """
    own = uuid.uuid4().hex
    if rank:
        store.set(f"asks/{rank}", own)
        name = store.get(f"answer/{own}").decode()
        store.set(f"{name}/{rank}", "")
        return name
    deadline = time.monotonic() + store.timeout.total_seconds()
    while waiting := [other for other in range(1, size) if not store.check([f"{own}/{other}"])]:
        if time.monotonic() > deadline:
            raise InputError(f"Rank {waiting[0]} never joined the job. See its log.")
        for other in waiting:
            store.set(f"answer/{store.get(f'asks/{other}').decode()}", own)
        time.sleep(0.02)
    return own
