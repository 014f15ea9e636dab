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
    """Under torchrun, the first process speaks for all, and only it draws progress bars."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


@cache
def console() -> Console:
    """Give the one console. It reads the environment, so it is made only when it is first needed."""
    plain: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji"), False)
    return Console(stderr=True, soft_wrap=True, force_terminal=None if speaks() else False, **plain)


def track(items: Iterable[T], description: str, total: int | None) -> Iterable[T]:
    if not console().is_terminal:
        return items
    return rich.progress.track(items, description, total, console=console(), transient=True)


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not (speaks() or hasattr(record, "from_any_rank")):
            return
        warns = record.levelno >= logging.WARNING
        console().print(
            ("Warning: " if warns else "") + record.getMessage(), style="yellow" if warns else None
        )
