"""Processes that prepare updates ahead of the trainer. Linux only.

They are forked, so a user's Dataset need not be picklable, and a cache is not mapped again. Unlike those of
torch's DataLoader, they need no room in /dev/shm, outlast Ctrl-C until the last update is saved, and die with
the trainer at once, so that none keeps the run folder locked.
"""

import ctypes
import gc
import logging
import mmap
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Generic, Self, TypeVar

import numpy as np
import torch

from cpc.training.staging import Arrays, Layout, Staged, stage
from encoders.errors import InputError

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1


class Workers(Generic[T]):
    """They take turns at `steps`. `job` gives an update's arrays, and a small note that goes with them."""

    def __init__(self, job: Callable[[int], tuple[Arrays, T]], steps: range, count: int) -> None:
        self._job, self._steps, self._count = job, steps, min(count, len(steps))
        self._workers: list[tuple[multiprocessing.process.BaseProcess, Connection, int]] = []

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("fork")
        for number in range(self._count):
            (ours, theirs), memory = context.Pipe(), os.memfd_create("cpc-batch")
            arguments = (self._job, self._steps[number :: self._count], theirs, memory)
            (process := context.Process(target=_work, args=arguments, daemon=True)).start()
            theirs.close()
            self._workers.append((process, ours, memory))
        return self

    def __exit__(self, *_: object) -> None:
        for process, _pipe, _memory in self._workers:
            process.kill()
        for process, pipe, memory in self._workers:
            process.join()
            pipe.close()
            os.close(memory)

    def take(self, step: int, device: torch.device) -> tuple[Staged, T] | None:
        """Steps come in order. None means that the job failed: repeat it here, to get its error."""
        process, pipe, memory = self._workers[self._steps.index(step) % self._count]
        try:
            if (answer := pipe.recv()) is not None:
                answer = (
                    stage(answer[0], lambda buffer: os.preadv(memory, [buffer.data], 0), device),
                    answer[1],
                )
            pipe.send(None)
        except (EOFError, ConnectionError):
            process.join()
            raise InputError(
                f"A worker process died with status {process.exitcode}, perhaps for lack of memory. "
                "Resume with fewer --workers, or 0."
            ) from None
        return answer


def _work(job: Callable[[int], tuple[Arrays, T]], steps: range, pipe: Connection, memory: int) -> None:
    """One update waits in `memory` while the next is prepared."""
    gc.freeze()  # Collecting the parent's CUDA tensors would abort.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    logging.disable()  # The parent names each problem once.
    torch.set_num_threads(1)
    shared = np.empty(0, np.uint8)
    for step in steps:
        try:
            arrays, note = job(step)
            layout: Layout | None = Layout.of(arrays)
        except Exception:
            layout = None
        if step != steps[0]:
            pipe.recv()
        if layout is not None:
            if layout.size > len(shared):
                os.ftruncate(memory, layout.size)
                shared = np.frombuffer(mmap.mmap(memory, layout.size), np.uint8)
            layout.pack(arrays, shared)
        pipe.send(None if layout is None else (layout, note))
    pipe.recv()
