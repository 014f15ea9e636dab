"""Turn --minutes into --steps."""

import copy
import logging
import sys
import time
from contextlib import closing
from pathlib import Path

import torch

from cpc.modalities.setup import Setup
from cpc.runtime.device import synchronise
from cpc.runtime.world import World
from cpc.training.checkpoints import Position, save_checkpoint
from cpc.training.extra_loss import LossFunction
from cpc.training.learner import Learner
from cpc.training.supply import supply
from cpc.training.validation import validate

log = logging.getLogger(__name__)

LEAST_UPDATES = 3


def steps_within(
    minutes: float,
    setup: Setup,
    run: Path,
    device: torch.device,
    world: World,
    extra_loss: LossFunction | None = None,
) -> int:
    """Time a throwaway copy, validation and checkpoints included, and fill what is left of the budget."""
    began, budget = time.perf_counter(), 60 * minutes
    learner = Learner(copy.deepcopy(setup.model), setup.config, device, world, copy.deepcopy(extra_loss))

    def seconds_per_update(at_least: float) -> float:
        count, start = 0, time.perf_counter()
        while count < LEAST_UPDATES or world.highest(time.perf_counter() - start < at_least)[0]:
            learner.learn(next(updates).staged)
            count += 1
        synchronise(device)
        return (time.perf_counter() - start) / count

    def fitting_steps() -> int:
        start = time.perf_counter()
        if setup.val is not None:
            validate(learner, setup.val)
        validation = time.perf_counter() - start
        # On a GPU, a small model is saved every second. A run that starts removes files with such names.
        save_checkpoint(trial := run / ".trial.partial", learner, Position(), {})
        trial.unlink()
        saving = 1.5 * (time.perf_counter() - start - validation)  # The model is also saved on its own.
        left = 0.97 * budget - (time.perf_counter() - began) - 2 * validation - saving
        upkeep = validation / setup.config.run.validate_every + saving / setup.config.run.checkpoint_every
        return max(1, int(left / (update + upkeep)))

    with closing(learner), closing(supply(setup, learner, range(sys.maxsize))) as updates:
        # The first updates also allocate memory and choose kernels.
        seconds_per_update(max(min(0.5, budget / 50), min(5.0, budget / 200)))
        if device.type == "cuda":
            seconds_per_update(0)  # Only now is the graph captured.
        update = seconds_per_update(max(min(5.0, budget / 25), min(20.0, budget / 60)))
        steps = world.on_main_rank(fitting_steps)
    log.info(
        "An update takes %.0f ms, so --minutes %g, less this trial and validation, is --steps %d.",
        *(1000 * update, minutes, steps),
    )
    return steps
