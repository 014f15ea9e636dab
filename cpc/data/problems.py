"""How much data that cannot be read is accepted, and what is said about it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from cpc.runtime.console import track
from encoders.errors import InputError
from encoders.messages import counted, some

log = logging.getLogger(__name__)

File = TypeVar("File")
T = TypeVar("T")

MAX_BAD_SHARE = 0.1


def warn_of_skipped(problems: Sequence[str], total: int, noun: str = "file") -> None:
    """Name the files that could not be read, each with its cause, or refuse the data if they are too many."""
    require_mostly_good(list(problems), total, noun)
    if problems:
        log.warning("Skipped %s:\n  %s", counted(len(problems), noun), "\n  ".join(problems))


def require_mostly_good(problems: list[str], total: int, noun: str = "file") -> None:
    """Refuse data of which more than a tenth cannot be used, and list some of the problems."""
    if problems and total == 1:
        raise InputError(problems[0].removesuffix(".") + ".")
    if len(problems) > MAX_BAD_SHARE * total:
        listed = some(dict.fromkeys(problems), separator="\n  ")
        raise InputError(
            f"More than a tenth of the data cannot be used: at least {len(problems):,} of "
            f"{counted(total, noun)}. Mend or remove them, or check the paths:\n  {listed}"
        )


def read_each(files: Sequence[File], read: Callable[[File], Iterable[T]]) -> tuple[list[T], list[str]]:
    """Give what the files hold, and why some cannot be read."""
    found, problems = list[T](), []
    for file in track(files, "Reading", len(files)):
        try:
            found += list(read(file))
        except InputError as error:
            problems.append(error.with_flags)
            require_mostly_good(problems, len(files))
    return found, problems
