"""What the caches share: their place, their room on disk and their names."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from encoders.errors import InputError
from encoders.io.files import File, storage_of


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
