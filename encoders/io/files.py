"""Check a file before it is read, and write one so that a crash leaves it whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from encoders.errors import InputError


def require_readable(path: Path) -> None:
    """Refuse a file that is missing, forbidden or empty."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an over-long name)
        raise InputError("no such file")
    if not os.access(path, os.R_OK):
        raise InputError("no permission to read it")
    if path.stat().st_size == 0:
        raise InputError("the file is empty")


def write_json(path: Path, value: Any) -> None:
    """Write a value as indented JSON, atomically."""
    write_atomically(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def write_atomically(path: Path, content: bytes) -> None:
    """Write bytes so that a crash leaves either the old file or the new one."""
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, syncs: bool = True) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is complete.

    After any crash, `path` holds either its old content or all of the new. A power cut needs `syncs`.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            if syncs:
                os.fsync(file.fileno())
        partial.replace(path)
        if syncs:
            _sync_folder(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Windows and some network file systems cannot, and need not."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
