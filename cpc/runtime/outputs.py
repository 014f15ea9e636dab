"""Folders and tables that commands write. What a user already has there is never lost unasked."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import FileLock, Timeout

from encoders.errors import InputError
from encoders.io.files import write_atomically
from encoders.messages import some
from encoders.models.description import FORMAT_VERSION

LOCK_FILE = ".lock"


def require_writable(path: Path, flag: str) -> None:
    """Refuse a place where nothing can be written, before any work is done for it."""
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))  # noqa: PTH110
    if nearest.is_dir():
        try:
            TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(
                f"{flag} {path}: cannot write in {nearest} ({error.strerror}). Choose another {flag}."
            ) from None


def claim(folder: Path, names: Sequence[str], overwrite: bool, flag: str = "--out") -> None:
    """Make the folder, unless it has files of these names that are not to be replaced."""
    if any(each.exists() and not each.is_dir() for each in (folder, *folder.parents)):
        raise InputError(f"{flag} {folder} must be a folder, but a file is in its way.")
    if not overwrite and (present := [name for name in names if (folder / name).exists()]):
        raise InputError(f"{folder} already has {some(present)}. Choose another {flag}, or give --overwrite.")
    require_writable(folder, flag)
    folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs out of a folder. The operating system holds the lock, so it ends with the process."""
    lock = FileLock(folder / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another job is writing {folder}. Stop it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def stamp(model: str, layer: str, **facts: Any) -> dict[str, Any]:
    """Give the start of every description of stored features. `model` is a fingerprint."""
    return {"format_version": FORMAT_VERSION, "model": model, "layer": layer, **facts}


def read_stamp(path: Path, what: str) -> dict[str, Any]:
    """Read a description of stored features, and refuse it if it is damaged or too new."""
    if not path.is_file():
        raise InputError(f"{path.parent} holds no {what}: it has no {path.name}.")
    try:
        facts: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = facts["format_version"] > FORMAT_VERSION
        _ = is_newer or (facts["model"], facts["layer"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by cpc-trainer ({error!r}).") from error
    if is_newer:
        raise InputError(f"{path} was written by a newer release. Upgrade cpc-trainer.")
    return facts


def require_same_features(folder: Path, facts: dict[str, Any], model: str, layer: str | None) -> None:
    """Refuse stored features that another model or layer made."""
    if facts["model"] != model:
        raise InputError(
            f"{folder} was made with another model, or with this run at another update. Give the run that "
            f"made it ({facts.get('run', 'unknown')}), or make it again."
        )
    if layer not in (None, facts["layer"]):
        raise InputError(f"{folder} was made with --layer {facts['layer']}, not {layer}. Leave --layer out.")


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write a table as CSV text that a spreadsheet can open safely."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(as_cell, header))
    writer.writerows(map(as_cell, row) for row in rows)
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table to a CSV file, atomically."""
    text = as_csv(header, rows)
    # Without the mark, Excel reads UTF-8 as the system's code page.
    write_atomically(path, text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace"))


def as_cell(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if (
        isinstance(cell, str)
        and re.match(r"\s*[=+\-@]|[\t\r]", cell)
        and not re.fullmatch(r"-\d+(\.\d+)?", cell)
    ):
        return f"'{cell}"
    return cell
