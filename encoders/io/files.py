"""Open a file, on disk or within another, and write one so that a crash leaves it whole."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from encoders.errors import InputError


class Packed(os.PathLike[str]):
    """This is a file within another, such as a member of a tar file. Its path runs on through the other's."""

    __slots__ = ()

    @property
    def container(self) -> str:
        """This is the path of the file on disk."""
        raise NotImplementedError

    @property
    def position(self) -> tuple[int, ...]:
        """This sorts as the files lie in there."""
        raise NotImplementedError

    def read_bytes(self) -> bytes:
        """Read all of it."""
        raise NotImplementedError


File = str | Path | Packed


def storage_of(file: File) -> tuple[str, str]:
    """Give the path of the file on disk, and the rest of the path within it."""
    if isinstance(file, str | Path):
        return os.fspath(file), ""
    return file.container, os.fspath(file).removeprefix(file.container)


@contextmanager
def open_binary(file: File) -> Iterator[tuple[IO[bytes], int]]:
    """Open a file without a buffer, and give its size. Refuse one that is missing, forbidden or empty."""
    if not isinstance(file, Packed):
        if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on an over-long name)
            raise InputError("no such file")
        if not os.access(file, os.R_OK):
            raise InputError("no permission to read it")
    with io.BytesIO(file.read_bytes()) if isinstance(file, Packed) else io.FileIO(file) as stream:
        if (size := stream.seek(0, os.SEEK_END)) == 0:
            raise InputError("the file is empty")
        stream.seek(0)
        yield stream, size


def read_at(stream: IO[bytes], start: int, count: int) -> bytes:
    """Read up to `count` bytes from `start` on."""
    stream.seek(start)
    return stream.read(count)


def stretch_of(stream: IO[bytes], start: int, stop: int) -> IO[bytes]:
    """Present a stretch of a stream as a file of its own."""
    return cast(IO[bytes], _Stretch(stream, start, stop))


class _Stretch(io.RawIOBase):
    def __init__(self, stream: IO[bytes], start: int, stop: int) -> None:
        self._stream, self._start, self._size, self._position = stream, start, stop - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._position))
        content = read_at(self._stream, self._start + self._position, count)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Put the path into the error of a failed write, such as on a full disk, which would name none."""
    try:
        yield
    except OSError as error:
        if error.filename is not None:
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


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
