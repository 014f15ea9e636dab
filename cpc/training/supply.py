"""The updates of a run, prepared ahead: cut from a corpus on the device, or read by worker processes.

An update's arrays depend on the seed and its number alone, so it does not matter who prepares them.
"""

import logging
import multiprocessing
import sys
import time
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, closing
from typing import NamedTuple

import torch

from cpc.data.device_jpeg import Jpeg, decode_squares
from cpc.data.resident import Resident
from cpc.data.sampler import Cutter
from cpc.modalities.setup import Setup
from cpc.runtime.cores import worker_count
from cpc.runtime.prefetch import prefetch
from cpc.runtime.randomness import Purpose, generator, seeded_globals
from cpc.training.learner import Learner
from cpc.training.shares import own_rows
from cpc.training.staging import Arrays, Staged, beside_updates, stage_arrays
from cpc.training.workers import Workers
from encoders.errors import InputError

log = logging.getLogger(__name__)

UPDATES_AHEAD = 4
# Of the memory that the first update left free. Validation and the probe need some too.
RESIDENT_SHARE = 0.5
# How long a worker may take: at least so many seconds, and so many times the first batch's.
PATIENCE_SECONDS, PATIENCE_FACTOR = 60, 100


class Supplied(NamedTuple):
    """Holds one update that is ready to be learned from."""

    staged: Staged
    amount: int
    """Samples or images, for the throughput."""


class _Note(NamedTuple):
    amount: int
    problems: dict[int, str]
    jpegs: dict[int, Jpeg]


def supply(setup: Setup, learner: Learner, steps: range) -> Generator[Supplied, None, None]:
    """Learn from each before asking for the next: the first shows how much memory is left for the corpus."""
    supplier = _Supplier(setup, learner)
    yield supplier.first(steps[0])
    if not (steps := steps[1:]):
        return
    with ExitStack() as held:
        if learner.device.type == "cuda" and _move_corpus_if_it_fits(setup, learner):
            supplier.cutter = "device"
        count = choose_workers(setup.config.run.workers, learner.device, supplier.cutter)
        workers = held.enter_context(Workers(supplier.in_worker, steps, count)) if count else None
        supplier.workers = workers
        supplied = held.enter_context(closing(prefetch(supplier.later, steps, UPDATES_AHEAD)))
        if workers is not None:
            held.callback(workers.kill)  # First, or the thread might wait for one for ever.
        for _ in steps:
            yield next(supplied)


def choose_workers(asked: int | None, device: torch.device, cutter: Cutter) -> int:
    """Resolve --workers, from the device and from who cuts the batches."""
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if asked and not can_fork:
        raise InputError("--workers needs Linux, and a process that is no daemon. Leave it out.")
    if asked is not None:
        return asked
    # Training on a CPU takes all its cores, and one thread soon plans for a corpus on the device.
    return max(1, worker_count() - 1) if can_fork and device.type == "cuda" and cutter != "device" else 0


def _move_corpus_if_it_fits(setup: Setup, learner: Learner) -> bool:
    """On every rank, or on none."""
    pieces, room = setup.train.pieces(), RESIDENT_SHARE * torch.cuda.mem_get_info(learner.device)[0]
    if learner.world.highest(not pieces or sum(each.nbytes for each in pieces) > room)[0]:
        return False
    learner.resident = Resident(pieces, learner.device)
    return True


class _Supplier:
    def __init__(self, setup: Setup, learner: Learner) -> None:
        self._setup, self._learner = setup, learner
        self.cutter: Cutter = (
            "jpeg" if setup.config.run.jpeg_decoder == learner.device.type == "cuda" else "host"
        )
        self.workers: Workers[_Note] | None = None
        self._told, self._has_warned = set(setup.train.problems), False

    def first(self, step: int) -> Supplied:
        start = time.monotonic()
        with self._seeded(step):
            supplied = self._here(step)
        self._patience = max(PATIENCE_SECONDS, PATIENCE_FACTOR * (time.monotonic() - start))
        if self._has_warned:  # The card's decoder does not work at all.
            self.cutter = "host"
        return supplied

    def later(self, step: int) -> Supplied:
        if self.workers is None:
            return self._here(step)
        try:
            answer = self.workers.take(step, self._learner.device, self._patience)
        except TimeoutError:
            self._warn(
                f"A worker gave nothing for {self._patience:.0f} s, so this process now reads the data. "
                "A Dataset that relies on a thread of its own needs --workers 0."
            )
            self.workers.kill()
            self.workers = None
            return self._here(step)
        if answer is None:
            supplied = self._here(step)
            self._warn("A worker failed to read what this process then could. Give --workers 0 if it recurs.")
            return supplied
        if answer[1].problems:
            self._setup.train.add_problems(answer[1].problems)
        return self._finish(*answer, step)

    def in_worker(self, step: int) -> tuple[Arrays, _Note]:
        with self._seeded(step):
            arrays, note = self._plan(step, self.cutter)
        new = {index: text for index, text in self._setup.train.problems.items() if index not in self._told}
        self._told.update(new)
        return arrays, note._replace(problems=new)

    def _here(self, step: int) -> Supplied:
        arrays, note = self._plan(step, self.cutter)
        return self._finish(stage_arrays(arrays, self._learner.device), note, step)

    def _seeded(self, step: int) -> AbstractContextManager[None]:
        """For a Dataset that draws at random. Not for the thread, which shares the update's generators."""
        row = self._learner.shares[0].own.start if self._setup.train.reads_own_rows else 0
        return seeded_globals(generator(self._setup.config.model.seed, Purpose.DATASET, step, row))

    def _plan(self, step: int, cutter: Cutter) -> tuple[Arrays, _Note]:
        batch = self._setup.batch(step, own_rows(self._learner.shares), cutter)
        return self._learner.planner.pack(batch, step), _Note(int(batch.lengths.sum()), {}, batch.jpegs or {})

    def _finish(self, staged: Staged, note: _Note, step: int) -> Supplied:
        if not note.jpegs:
            return Supplied(staged, note.amount)
        views = staged.layout.views(staged.buffer)
        places = {
            row: square
            for number, part in enumerate(self._learner.shares)
            for row, square in zip(part.own, views[f"{number}/x"], strict=True)
        }
        try:
            with beside_updates(self._learner.device) as stream:
                decode_squares(list(note.jpegs.values()), [places[row] for row in note.jpegs])
                return Supplied(staged._replace(ready=stream.record_event()), note.amount)
        except RuntimeError as error:
            self._warn(f"The GPU could not decode a batch ({error}). If it recurs, give --jpeg-decoder cpu.")
            return Supplied(stage_arrays(self._plan(step, "host")[0], self._learner.device), note.amount)

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            log.warning("%s", message)
        self._has_warned = True
