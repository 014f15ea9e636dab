"""The progress bar, or plain lines where standard error is no terminal."""

import logging
import time
from datetime import timedelta
from typing import Any, Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from cpc.runtime.console import console

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15.0


class TrainingProgress:
    """Shows how far a run is, how it is doing, and how long it still takes."""

    def __init__(self, first_step: int, steps: int) -> None:
        self._first_step, self._steps = first_step, steps
        self._started, self._last_line = time.monotonic(), -SECONDS_BETWEEN_LINES
        columns = (BarColumn(bar_width=12), MofNCompleteColumn(), TextColumn("{task.description}"))
        self._bar = Progress(
            *columns, console=console(), refresh_per_second=2, disable=not console().is_terminal
        )
        self._task = self._bar.add_task("starting", total=steps, completed=first_step)

    def __enter__(self) -> Self:
        if console().is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console().is_terminal:
            self._bar.stop()

    def advance(self) -> None:
        """Count one update."""
        self._bar.advance(self._task)

    def show(self, row: dict[str, Any]) -> None:
        """Show a row of metrics."""
        step, elapsed = row["step"], time.monotonic() - self._started
        left = timedelta(seconds=round(elapsed / (step - self._first_step) * (self._steps - step)))
        name = next(name for name in row if name.endswith("_per_second"))
        unit = (
            "x real time" if name.endswith("seconds_per_second") else f" {name.removesuffix('_per_second')}/s"
        )
        speed = f"{row[name]:,.{int(row[name] < 100)}f}{unit}"
        # A student's task on its own latents may have no share of the loss.
        task = "teacher_" * ("teacher_loss" in row)
        loss, accuracy, chance = (row[task + metric] for metric in ("loss", "accuracy", "chance"))
        text = f"{task}loss {loss:.2f}  acc {accuracy:.1%} (chance {chance:.1%})  {speed}  {left} left"
        self._bar.update(self._task, description=text)
        if not console().is_terminal and (
            elapsed >= self._last_line + SECONDS_BETWEEN_LINES or step == self._steps
        ):
            self._last_line = elapsed
            log.info("%d/%d  %s", step, self._steps, text)
