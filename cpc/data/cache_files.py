"""What the caches share: their place, their names, their writing, and how much bad data they accept."""

import hashlib
import json
import math
import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import joblib
import platformdirs
from filelock import FileLock

from encoders.errors import InputError
from encoders.io.files import write_json
from encoders.messages import counted, some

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


def cache_name(settings: list[object], paths: Iterable[Path]) -> str:
    """Name a cache. Any change to a file, or to the settings, gives another name."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for path in paths:
        digest.update(json.dumps(_signature(path)).encode())
    return digest.hexdigest()[:24]


def built_once(content: Path, build: Callable[[IO[bytes]], Any], size: Callable[[Any], int]) -> Any:
    """Fill `content` with `build` unless that is done, and give its index. `size` counts an index's bytes.

    The index is written last, so a build that was cut short is never mistaken for a cache.
    """
    index_file = content.with_suffix(".json")
    with FileLock(content.with_suffix(".lock")):
        with suppress(OSError, ValueError, TypeError, KeyError):
            if size(index := json.loads(index_file.read_bytes())) == content.stat().st_size:
                return index
        index_file.unlink(missing_ok=True)
        content.unlink(missing_ok=True)  # Another run may still have the old file mapped.
        try:
            with content.open("wb") as output:
                index = build(output)
                output.flush()
                os.fsync(output.fileno())
        except BaseException:
            content.unlink(missing_ok=True)
            raise
        write_json(index_file, index)
        return index


def _signature(path: Path) -> list[object]:
    try:
        status = path.stat()
    except OSError:
        return [str(path)]
    return [str(path), status.st_size, status.st_mtime_ns, os.access(path, os.R_OK)]


def require_mostly_good(problems: list[str], total: int, noun: str = "file") -> None:
    """Refuse data of which more than a tenth cannot be used, and list some of the problems."""
    if len(problems) > MAX_BAD_SHARE * total:
        listed = some(dict.fromkeys(problems), separator="\n  ")
        raise InputError(
            f"More than a tenth of the data cannot be used: at least {len(problems):,} of "
            f"{counted(total, noun)}. Mend or remove them, or check the paths:\n  {listed}"
        )
