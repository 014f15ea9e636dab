"""Progress and warnings share one console on standard error, so they never overwrite each other."""

import logging
import os
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

import rich.progress
from rich.console import Console

T = TypeVar("T")

FROM_ANY_RANK = {"from_any_rank": True}
"""The `extra` of a warning about something that only one rank may have seen."""


def speaks() -> bool:
    """Say whether this process prints. Under torchrun, the first speaks for all."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


@cache
def console() -> Console:
    """Give the one console. It reads the environment, so it is made only when it is first needed."""
    plain: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji"), False)
    return Console(stderr=True, soft_wrap=True, force_terminal=None if speaks() else False, **plain)


def track(items: Iterable[T], description: str, total: int | None) -> Iterable[T]:
    """Show a progress bar over the items, if standard error is a terminal."""
    if not console().is_terminal:
        return items
    return rich.progress.track(items, description, total, console=console(), transient=True)


class ConsoleHandler(logging.Handler):
    """Sends the library's log to the console."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print a record, unless another rank speaks for this one."""
        if not (speaks() or hasattr(record, "from_any_rank")):
            return
        warns = record.levelno >= logging.WARNING
        console().print(
            ("Warning: " if warns else "") + record.getMessage(), style="yellow" if warns else None
        )
