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
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, Self, TypeVar

import numpy as np
import torch

from cpc.training.signals import STOPPING
from cpc.training.staging import Arrays, Layout, Staged, stage
from encoders.errors import InputError

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
# One read gives no more than 2 GiB.
READ_BYTES = 1 << 30


class Workers(Generic[T]):
    """Runs processes that take turns at `steps`.

    `job` gives an update's arrays, and a small note that goes with them.
    """

    def __init__(self, job: Callable[[int], tuple[Arrays, T]], steps: range, count: int) -> None:
        self._job, self._steps, self._count = job, steps, min(count, len(steps))
        self._workers: list[tuple[multiprocessing.process.BaseProcess, Connection, int]] = []

    def __enter__(self) -> Self:
        context, files = multiprocessing.get_context("fork"), _open_files()
        for number in range(self._count):
            (ours, theirs), memory = context.Pipe(), os.memfd_create("cpc-batch")
            arguments = (self._job, self._steps[number :: self._count], theirs, memory, files)
            (process := context.Process(target=_work, args=arguments, daemon=True)).start()
            theirs.close()
            self._workers.append((process, ours, memory))
        return self

    def kill(self) -> None:
        """Kill the workers, which also ends any wait for one of them."""
        for process, _pipe, _memory in self._workers:
            process.kill()

    def __exit__(self, *_: object) -> None:
        self.kill()
        for process, pipe, memory in self._workers:
            process.join()
            pipe.close()
            os.close(memory)

    def take(self, step: int, device: torch.device, seconds: float) -> tuple[Staged, T] | None:
        """Wait for an update.

        Steps come in order. None means that the job failed: repeat it here, to get its error.
        """
        process, pipe, memory = self._workers[self._steps.index(step) % self._count]
        if not pipe.poll(seconds):
            raise TimeoutError
        try:
            if (answer := pipe.recv()) is not None:
                answer = (
                    stage(answer[0], partial(_read, memory), device),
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


def _read(memory: int, buffer: np.ndarray) -> None:
    for start in range(0, len(buffer), READ_BYTES):
        os.preadv(memory, [buffer[start : start + READ_BYTES].data], start)


def _open_files() -> dict[int, tuple[int, int]]:
    """The mode and position of each file that this process can read, by its descriptor."""
    import fcntl  # Windows has none.

    files = {}
    for descriptor in (int(each.name) for each in Path("/proc/self/fd").iterdir()):
        with suppress(OSError):
            mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
            if descriptor > 2 and not mode & os.O_WRONLY and stat.S_ISREG(os.fstat(descriptor).st_mode):
                files[descriptor] = mode, os.lseek(descriptor, 0, os.SEEK_CUR)
    return files


def _work(
    job: Callable[[int], tuple[Arrays, T]],
    steps: range,
    pipe: Connection,
    memory: int,
    files: dict[int, tuple[int, int]],
) -> None:
    """One update waits in `memory` while the next is prepared."""
    gc.freeze()  # Collecting the parent's CUDA tensors would abort.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)
    # Forks share a file's position, so a Dataset that keeps an archive open would read another's item.
    for descriptor, (mode, position) in files.items():
        with suppress(OSError):
            os.lseek(own := os.open(f"/proc/self/fd/{descriptor}", mode), position, os.SEEK_SET)
            os.dup2(own, descriptor)
            os.close(own)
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
