"""What the caches share: their place, their names, and how much bad data they accept."""

import hashlib
import json
import logging
import math
import multiprocessing
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import joblib
import platformdirs

from encoders.errors import InputError
from encoders.io.files import File, storage_of
from encoders.messages import counted, some

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_BAD_SHARE = 0.1
MAX_WORKERS = 16


def worker_count() -> int:
    """Give this process's share of the CPUs that its affinity and its container allow."""
    if multiprocessing.current_process().daemon:  # It is one worker among others.
        return 1
    return min(max(1, joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))), MAX_WORKERS)


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Pick at most `most` of them, evenly spaced, for a survey."""
    return items[:: max(1, math.ceil(len(items) / most))]


def require_space(folder: Path, needed: float, what: str, remedy: str = "") -> None:
    """Refuse work that needs more bytes than the folder's disk has free."""
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB, but {folder} has {free / 1e9:,.1f} GB free. "
            f"Choose another --cache-dir{remedy}."
        )


def cache_folder(chosen: Path | None) -> Path:
    """Give the folder of the caches, and make it if need be."""
    default = os.environ.get("CPC_CACHE_DIR") or platformdirs.user_cache_dir("cpc-trainer")
    folder = Path(chosen or default).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_name(settings: list[object], files: Iterable[File]) -> str:
    """Name a result. Any change to a file, or to the settings, gives another name."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for file in files:
        digest.update(json.dumps(_signature(file)).encode())
    return digest.hexdigest()[:24]


def file_stamp(path: str) -> int:
    """Give a number that changes with a file's size or time, or -1 if it is missing."""
    try:
        status = os.stat(path)  # noqa: PTH116 (for a million files, making each a Path takes seconds)
    except (OSError, ValueError):
        return -1
    return (status.st_mtime_ns + 1_000_003 * status.st_size) % (1 << 63)


def _signature(file: File) -> list[object]:
    try:
        status = Path(stored := storage_of(file)[0]).stat()
    except OSError:
        return [os.fspath(file)]
    return [os.fspath(file), status.st_size, status.st_mtime_ns, os.access(stored, os.R_OK)]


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
