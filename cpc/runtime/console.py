"""Progress and warnings share one console on standard error, so they never overwrite each other."""

import logging
import os
from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console

T = TypeVar("T")

# Under torchrun, the first process speaks for all, and only it draws progress bars.
SPEAKS = os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ
FROM_ANY_RANK = {"from_any_rank": True}
"""The `extra` of a warning about something that only one rank may have seen."""

console = Console(
    stderr=True,
    markup=False,
    highlight=False,
    emoji=False,
    soft_wrap=True,
    force_terminal=None if SPEAKS else False,
)


def track(items: Iterable[T], description: str, total: int | None) -> Iterable[T]:
    if not console.is_terminal:
        return items
    return rich.progress.track(items, description, total, console=console, transient=True)


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not (SPEAKS or hasattr(record, "from_any_rank")):
            return
        warns = record.levelno >= logging.WARNING
        console.print(("Warning: " if warns else "") + record.getMessage(), style="yellow" if warns else None)
