"""Run commands in processes of their own, one at a time on each GPU."""

import os
import subprocess
import time
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import torch

from cpc.training.signals import StopRequest, exit_as

POLL_SECONDS = 0.1

Environment = dict[str, str]


class Command(NamedTuple):
    """Holds a program with its arguments, and the file to which its output is added."""

    words: Sequence[str]
    log: Path


Job = Generator[Command, int, None]
"""It yields its commands in turn, and is sent the exit status of each."""


def slots(uses_gpus: bool) -> list[Environment]:
    """Give an environment for each job that can run at one time, with one GPU and a share of the CPUs."""
    count = torch.cuda.device_count() if uses_gpus and torch.cuda.is_available() else 0
    if count < 2:
        return [{}]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = [each.strip() for each in visible.split(",")][:count] if visible else map(str, range(count))
    # The second limits joblib's count of the CPUs, by which a run chooses its workers.
    cores = dict.fromkeys(("OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), str(max(1, joblib.cpu_count() // count)))
    return [{"CUDA_VISIBLE_DEVICES": card} | cores for card in cards]


def run_jobs(jobs: Iterable[Job], environments: Sequence[Environment]) -> None:
    """Keep every slot busy. A signal to stop is passed on, so that each run saves a checkpoint first."""
    waiting, running = deque(jobs), dict[int, tuple[Job, subprocess.Popen[bytes]]]()

    def advance(slot: int, job: Job, status: int | None) -> None:
        try:
            command = next(job) if status is None else job.send(status)
        except StopIteration:
            return
        with command.log.open("ab") as log:
            environment = os.environ | environments[slot]
            running[slot] = (
                job,
                subprocess.Popen(
                    command.words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
                ),
            )

    with StopRequest() as stop:
        try:
            while (waiting or running) and not stop.signal:
                for slot in range(len(environments)):
                    if (
                        slot in running
                        and (status := running[slot][1].poll()) is not None
                        and not stop.signal
                    ):
                        advance(slot, running.pop(slot)[0], status)
                    while slot not in running and waiting and not stop.signal:
                        advance(slot, waiting.popleft(), None)
                time.sleep(POLL_SECONDS)
        finally:
            for _, process in running.values():
                process.terminate()
            for _, process in running.values():
                process.wait()
    if stop.signal:
        exit_as(stop.signal)
