"""The rows of metrics.jsonl."""

import logging
import time
from typing import Any

import torch

from cpc.modalities.setup import Throughput
from cpc.objective.infonce import Tally
from cpc.training.learner import Learner
from cpc.training.schedule import learning_rate
from cpc.training.validation import summarise

log = logging.getLogger(__name__)


class Meter:
    """Measures time and data since the last row. The learner sums the loss, on its device."""

    def __init__(self, learner: Learner, rate: Throughput) -> None:
        self._learner, self._rate = learner, rate
        self.restart()

    def restart(self) -> None:
        """Start the clock for the next row."""
        self._started, self._amount, self._waited = time.perf_counter(), 0, 0.0

    def add(self, amount: int, waited: float) -> None:
        """Count an update's samples or images, and the seconds that it waited for them."""
        self._amount += amount
        self._waited += waited

    def take_row(self, step: int) -> dict[str, Any]:
        """Make a row of metrics. This waits for the device, and empties the learner's sums."""
        learner, steps = self._learner, self._learner.head.steps
        sums, skipped = learner.sums.cpu(), int(learner.guard.skipped)
        means = summarise(Tally(*sums[:, : len(steps)]))
        for column, task in enumerate(learner.further_tasks, len(steps)):
            own = summarise(Tally(*sums[:, column, None]))
            means |= {f"{task}_{name}": value for name, value in own.items() if name != "accuracy_per_step"}
        elapsed = time.perf_counter() - self._started
        learner.sums.zero_()
        if learner.extra_loss is not None:
            means["extra_loss"] = float(torch.div(*learner.extra_loss.sums))
            learner.extra_loss.sums.zero_()
        learner.guard.skipped.zero_()
        # Under fp16, a few overflows are routine.
        if skipped and learner.precision != "fp16":
            log.warning("Skipped %d non-finite updates before update %d.", skipped, step)
        return {
            "step": step,
            **means,
            "predicted_steps": list(steps),
            "overlaps_context": [0 < k < learner.model.encoder.geometry.first_disjoint_step for k in steps],
            "learning_rate": learning_rate(learner.config.schedule, step - 1),
            "skipped_updates": skipped,
            **({"loss_scale": float(learner.guard.loss_scale)} if learner.precision == "fp16" else {}),
            f"{self._rate.unit}_per_second": self._amount / elapsed / self._rate.samples,
            "data_wait_share": self._waited / elapsed,
        }
