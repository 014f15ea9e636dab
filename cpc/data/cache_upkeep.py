"""List what the cache folder holds, and delete from it. Files that are not ours are never touched."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from cpc.data.cache import Journal, Row, mapped
from cpc.data.cache_files import file_stamp

_CACHE = re.compile(r"[a-z]+-[0-9a-f]{12}-[0-9a-f]{12}")
# What the first release wrote, and nothing reads.
_OUTDATED = re.compile(r"[0-9a-f]{24}\.(int16|uint8|series|npy|json|lock)")
_RESULTS = {"features": "features of one model", "scores": "scores of one probe", "datasets": "a Dataset"}
_RESULT = re.compile(r"[0-9a-f]{24}(\.safetensors)?")
COPIED_BYTES, DAY = 1 << 24, 86_400


class Holding(NamedTuple):
    """This is one cache, or another file or folder of ours."""

    path: Path
    holds: str
    size: int
    used: float
    """In seconds since 1970. For what is no cache, it is when they were written."""
    stale: int = 0
    """The bytes that belong to files which have changed or gone."""
    root: str = ""
    files: int | None = None


def holdings(folder: Path) -> list[Holding]:
    """List them, with the most recently used first."""
    found = []
    for path in folder.iterdir():
        if _CACHE.fullmatch(path.name) and path.is_dir():
            found.append(_cache(Journal(path)))
        elif _OUTDATED.fullmatch(path.name):
            found.append(Holding(path, "an older layout", size := _size(path), path.stat().st_mtime, size))
        elif path.name in _RESULTS and path.is_dir():
            own = (each for each in path.iterdir() if _RESULT.fullmatch(each.name))
            found += [Holding(each, _RESULTS[path.name], _size(each), each.stat().st_mtime) for each in own]
    return sorted(found, key=lambda each: -each.used)


def prune(folder: Path, older_than_days: float | None = None) -> tuple[int, list[Path]]:
    """Delete what is stale, or unused for so long. Give the bytes freed, and the caches that are busy."""
    freed, busy = 0, []
    for each in holdings(folder):
        is_old = older_than_days is not None and time.time() - each.used >= DAY * older_than_days
        is_useless = is_old or (each.stale == each.size if each.files is None else each.files == 0)
        if not (is_useless or each.stale):
            continue
        try:
            with _alone_in(each):
                if not is_useless:
                    _compact(Journal(each.path))
                elif each.path.is_dir():
                    shutil.rmtree(each.path, ignore_errors=True)  # Windows keeps the lock's own file.
                else:
                    each.path.unlink()
        except Timeout:
            busy.append(each.path)
        freed += each.size - _size(each.path)
    return freed, busy


@contextmanager
def _alone_in(holding: Holding) -> Iterator[None]:
    if holding.files is None:
        yield
        return
    with Journal(holding.path).lock.acquire(timeout=0):
        yield


def _size(path: Path) -> int:
    total = 0
    for each in path.rglob("*") if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            total += each.stat().st_size if each.is_file() else 0
    return total


def _cache(journal: Journal) -> Holding:
    folder, size = journal.path.parent, _size(journal.path.parent)
    if (header := journal.header()) is None:
        return Holding(folder, "a damaged cache", size, folder.stat().st_mtime, size, files=0)
    rows = _current_rows(journal)
    stale = max(0, _size(folder / header["content"]) - sum(row[4] for row in rows)) if rows else size
    return Holding(
        folder, header["holds"], size, journal.path.stat().st_mtime, stale, header["root"], len(rows)
    )


def _current_rows(journal: Journal) -> list[Row]:
    stamp = lru_cache(1)(file_stamp)
    rows = (row for line in journal.lines() for row in line if row[2] == stamp(row[0]))
    return list({(row[0], row[1]): row for row in rows}.values())


def _compact(journal: Journal) -> None:
    if (header := journal.header()) is None:
        return
    content, before = mapped(journal.path.with_name(header["content"])), journal.path.stat()

    def pieces(offset: int, size: int) -> Iterator[bytes]:
        own = content[offset : offset + size]
        return (own[start : start + COPIED_BYTES].tobytes() for start in range(0, size, COPIED_BYTES))

    rows = (row for row in _current_rows(journal) if row[3] + row[4] <= len(content))
    journal.rewrite(header["holds"], header["root"], ((row, pieces(*row[3:5])) for row in rows))
    os.utime(journal.path, (before.st_atime, before.st_mtime))  # Pruning is no use of it.
