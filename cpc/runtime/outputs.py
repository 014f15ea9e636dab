"""Folders and tables that commands write. What a user already has there is never lost unasked."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock, Timeout

from encoders.errors import InputError
from encoders.io.files import write_atomically
from encoders.messages import some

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
def locked(folder: Path, name: str = LOCK_FILE) -> Iterator[None]:
    """Keep other jobs out of a folder. The operating system holds the lock, so it ends with the process."""
    lock = FileLock(folder / name, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another job is writing {folder}. Stop it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write a table as CSV text that a spreadsheet can open safely."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(without_formula, header))
    writer.writerows(map(without_formula, row) for row in rows)
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table to a CSV file, atomically."""
    text = as_csv(header, rows)
    # Without the mark, Excel reads UTF-8 as the system's code page.
    write_atomically(path, text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace"))


def without_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if (
        isinstance(cell, str)
        and re.match(r"\s*[=+\-@]|[\t\r]", cell)
        and not re.fullmatch(r"-\d+(\.\d+)?", cell)
    ):
        return f"'{cell}"
    return cell
