"""What is made of each file, kept on disk. Only files that are new or have changed are read again.

A cache is a folder with one file of content, and a journal that says which bytes belong to which file. Both
only grow, and the journal follows the content, so a build that is killed keeps what it has done.
"""

import json
import os
import time
import uuid
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, compress, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike

from cpc.data.cache_files import cache_folder, cache_name, file_stamp
from cpc.data.config import DataConfig
from cpc.data.problems import require_mostly_good
from cpc.runtime.console import track
from cpc.runtime.cores import worker_count
from encoders.errors import InputError
from encoders.io.files import File, naming_failures, replacing, storage_of

JOURNAL_FILE, LOCK_FILE = "journal.jsonl", "lock"
# A killed build loses at most this much work.
ROWS_A_LINE, SECONDS_A_LINE = 4096, 1.0

Row = list[Any]
"""The file on disk, the part of it, its stamp, the offset and size in the content, the facts, the problem."""
Made = tuple[Any, Iterable[bytes]]
"""The facts about one file, fit for JSON, and its bytes. The facts are read once those have been taken."""


class Journal:
    """Reads and writes the journal in a cache's folder. The caller holds its `lock`."""

    def __init__(self, folder: Path) -> None:
        self.path, self.lock = folder / JOURNAL_FILE, FileLock(folder / LOCK_FILE)
        self.sound_bytes = 0
        """How much of the file the last reading has found whole."""

    def header(self) -> dict[str, str] | None:
        """Give what the cache holds, its files' root and its content's name, or None if it is damaged."""
        with suppress(OSError, ValueError, TypeError, KeyError), self.path.open("rb") as file:
            found = json.loads(file.readline())
            header = {name: str(found[name]) for name in ("holds", "root", "content")}
            return header if header["content"] in os.listdir(self.path.parent) else None  # noqa: PTH208
        return None

    def lines(self) -> Iterator[list[Row]]:
        """Yield the rows in groups, up to any line that was cut off. A later row outranks an earlier one."""
        with self.path.open("rb") as file, suppress(ValueError):
            self.sound_bytes = len(file.readline())
            for line in file:
                rows = json.loads(line if line.endswith(b"\n") else b"")
                self.sound_bytes += len(line)
                yield rows

    def append(self, rows: list[Row]) -> None:
        """Add rows whose bytes are safely in the content."""
        with naming_failures(self.path), self.path.open("ab") as file:
            file.write(_line(rows))

    def rewrite(self, holds: str, root: str, rows: Iterable[tuple[Row, Iterable[bytes]]] = ()) -> None:
        """Replace the cache by one of these rows. A job may still map the old content, so it is new."""
        content, kept = self.path.with_name(f"content-{uuid.uuid4().hex[:8]}.bin"), []
        with replacing(content) as output:
            for row, pieces in rows:
                kept.append([*row[:3], output.tell(), *row[4:]])
                output.writelines(pieces)
        with replacing(self.path) as file:
            file.write(_line({"holds": holds, "root": root, "content": content.name}))
            file.writelines(_line(kept[at : at + ROWS_A_LINE]) for at in range(0, len(kept), ROWS_A_LINE))
        for old in set(self.path.parent.glob("content-*.bin")) - {content}:
            with suppress(PermissionError):  # Windows keeps a file that is mapped.
                old.unlink()


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def mapped(path: Path) -> np.ndarray:
    """Map a file's bytes."""
    return np.asarray(np.memmap(path, np.uint8, "r")) if path.stat().st_size else np.zeros(0, np.uint8)


class Recipe(NamedTuple):
    """Says what a cache makes of each file."""

    name: str
    holds: str
    """In words, for `cpc cache`."""
    settings: list[object]
    """All that the result depends on, beside the file."""
    facts: DTypeLike
    make: Callable[[int], Made]
    """Takes a file's number. An InputError becomes that file's problem."""
    prepare: Callable[[list[int], Path], object] | None = None
    """Takes the numbers of the files that are about to be read, and the cache's folder."""
    per_thread: int = 4
    """This many results may wait for each thread. With 0, there are no threads."""
    noun: str = "file"
    keeps_problems: bool = False
    """Whether a file that failed is left alone until it changes. Its fault must then be its own."""


@dataclass
class Cached:
    """Holds what a recipe has made of each of some files."""

    offsets: np.ndarray
    sizes: np.ndarray
    facts: np.ndarray
    problems: dict[int, str]
    content: np.ndarray
    stamps: np.ndarray

    def bytes_of(self, number: int) -> np.ndarray:
        """Give one file's part of the content."""
        return self.content[self.offsets[number] :][: self.sizes[number]]

    def packed(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Give the stretches of the content that these files use, and where each file starts in those."""
        offsets, firsts, places = np.unique(self.offsets, return_index=True, return_inverse=True)
        sizes = np.zeros_like(firsts)
        np.maximum.at(sizes, places, self.sizes)
        ends = offsets + sizes
        breaks = np.flatnonzero(offsets[1:] != ends[:-1]) + 1
        edges = zip(offsets[[0, *breaks]], ends[[*(breaks - 1), -1]], strict=True)
        return [self.content[start:stop] for start, stop in edges], (sizes.cumsum() - sizes)[places]


def cached(
    recipe: Recipe,
    files: Sequence[File],
    folder: Path | None,
    parts: Sequence[str] = (),
    stamps: np.ndarray | None = None,
) -> Cached:
    """Give what the recipe makes of each file, or of that part of it. Ranks wait while one of them builds.

    The `stamps` of another result spare a second look at each file.
    """
    wanted = _Wanted(files, parts, recipe.facts, stamps)
    journal = _journal_for(recipe, wanted, cache_folder(folder))
    with journal.lock:
        if (header := journal.header()) is None or not wanted.find_in(journal, header["content"]):
            journal.rewrite(recipe.holds, wanted.root)
            wanted = _Wanted(files, parts, recipe.facts, wanted.stamps)
        header = journal.header()
        assert header is not None
        content = journal.path.with_name(header["content"])
        if missing := wanted.missing():
            if recipe.prepare:
                recipe.prepare(missing, content.parent)
            _build(recipe, wanted, missing, journal, content)
        journal.path.touch()  # For `cpc cache`, which tells when a cache was last used.
        return wanted.result(mapped(content))


@contextmanager
def kept_in(config: DataConfig) -> Iterator[Path]:
    """Give the folder for caches that cannot be done without. With --cache off, they last while mapped."""
    if config.cache != "off":
        yield cache_folder(config.cache_dir)
        return
    with TemporaryDirectory(dir=cache_folder(config.cache_dir), ignore_cleanup_errors=True) as name:
        yield Path(name)


class _Wanted:
    """Collects the rows of some files, in arrays, because there may be millions.

    A file is found by a hash of 64 bits. Two of a million agree in one set out of 30 million.
    """

    def __init__(
        self, files: Sequence[File], parts: Sequence[str], facts: DTypeLike, stamps: np.ndarray | None
    ) -> None:
        self._files, self._parts, hashes, own_stamps, ends = files, parts, array("q"), array("q"), list[str]()
        keys = map(_key, files, parts) if any(parts) else map(storage_of, files)
        while some := list(islice(keys, ROWS_A_LINE)):
            hashes.extend(map(hash, some))
            stored = [path for path, _ in some]
            ends += min(stored), max(stored)
            if stamps is None:
                own_stamps.extend(map({path: file_stamp(path) for path in set(stored)}.__getitem__, stored))
        self.stamps = np.asarray(own_stamps) if stamps is None else stamps
        self._hashes, self._numbers, places = np.unique(hashes, return_index=True, return_inverse=True)
        self._firsts, self.distinct = self._numbers[places], len(self._hashes)
        self.root = os.path.dirname(os.path.commonprefix(ends))  # noqa: PTH120, RUF071
        self._extents, self._facts = np.full((len(files), 2), -1), np.zeros(len(files), facts)
        self.problems: dict[int, str] = {}

    def key(self, number: int) -> tuple[str, str]:
        return _key(self._files[number], self._parts[number] if self._parts else "")

    def numbers_of(self, rows: list[Row]) -> np.ndarray:
        hashes = np.array([hash((row[0], row[1])) for row in rows])
        places = self._hashes.searchsorted(hashes).clip(max=self.distinct - 1)
        return np.where(self._hashes[places] == hashes, self._numbers[places], -1)

    def take(self, rows: list[Row]) -> None:
        numbers = self.numbers_of(rows)
        is_own = (numbers >= 0) & (self.stamps[numbers] == [row[2] for row in rows])
        if not (rows := list(compress(rows, is_own.tolist()))):
            return
        numbers, (*_, offsets, sizes, facts, problems) = numbers[is_own], zip(*rows, strict=True)
        self._extents[numbers] = np.array([offsets, sizes]).T
        self.problems |= compress(zip(numbers.tolist(), problems, strict=True), problems)
        is_good = [not problem for problem in problems]
        good = compress(facts, is_good)
        self._facts[numbers[is_good]] = list(map(tuple, good) if self._facts.dtype.names else good)

    def find_in(self, journal: Journal, content_name: str) -> bool:
        """False means that the content is shorter than the journal says."""
        content, end = journal.path.with_name(content_name), 0
        for rows in journal.lines():
            self.take(rows)
            end = rows[-1][3] + rows[-1][4]
        if content.stat().st_size < end:
            return False
        # What a killed build has left beyond its last whole line belongs to no file.
        for path, size in ((content, end), (journal.path, journal.sound_bytes)):
            if path.stat().st_size > size:
                os.truncate(path, size)
        return True

    def missing(self) -> list[int]:
        is_first = self._firsts == np.arange(len(self._firsts))
        return list(np.flatnonzero(is_first & (self._extents[:, 0] < 0)).tolist())

    def result(self, content: np.ndarray) -> Cached:
        bad = np.flatnonzero(np.isin(self._firsts, list(self.problems))).tolist()
        problems = {number: self.problems[self._firsts[number]] for number in bad}
        order = self._firsts if self.distinct < len(self._firsts) else slice(None)
        offsets, sizes = self._extents[order].T
        return Cached(offsets, sizes, self._facts[order], problems, content, self.stamps)


def _key(file: File, part: str) -> tuple[str, str]:
    stored, member = storage_of(file)
    return stored, member + part


def _journal_for(recipe: Recipe, wanted: _Wanted, folder: Path) -> Journal:
    """Each set of data has its own cache. A set that grows beyond its root, or a part of one, shares it."""
    prefix, root = f"{recipe.name}-{cache_name(recipe.settings, [])[:12]}-", Path(wanted.root)
    if not (own := folder / f"{prefix}{cache_name([wanted.root], [])[:12]}").exists():
        for other in map(Journal, sorted(folder.glob(f"{prefix}*"))):
            theirs = (header := other.header()) and Path(header["root"])
            is_near = theirs and (root.is_relative_to(theirs) or theirs.is_relative_to(root))
            if is_near and any(wanted.numbers_of(rows).max() >= 0 for rows in other.lines()):
                return other
    own.mkdir(exist_ok=True)
    return Journal(own)


def _build(recipe: Recipe, wanted: _Wanted, missing: list[int], journal: Journal, content: Path) -> None:
    rows, problems, written_at = list[Row](), list(wanted.problems.values()), time.monotonic()

    def commit() -> None:
        output.flush()
        os.fsync(output.fileno())
        if rows:
            wanted.take(rows)
            # A file that is missing or forbidden may come back with the same stamp.
            lasting = [
                row for row in rows if not row[6] or (recipe.keeps_problems and os.access(row[0], os.R_OK))
            ]
            if lasting:
                journal.append(lasting)
        rows.clear()

    with naming_failures(content), content.open("ab") as output, _results(recipe, missing) as results:
        try:
            for number, (made, problem) in zip(missing, track(results, "Reading", len(missing)), strict=True):
                offset, (facts, pieces) = output.tell(), made
                output.writelines(pieces)
                extent = (offset, output.tell() - offset)
                rows.append([*wanted.key(number), int(wanted.stamps[number]), *extent, facts, problem])
                if problem:
                    problems.append(problem)
                    require_mostly_good(problems, wanted.distinct, recipe.noun)
                if len(rows) >= ROWS_A_LINE or time.monotonic() - written_at >= SECONDS_A_LINE:
                    commit()
                    written_at = time.monotonic()
        finally:
            commit()


@contextmanager
def _results(recipe: Recipe, numbers: list[int]) -> Iterator[Iterator[tuple[Made, str]]]:
    def attempt(number: int) -> tuple[Made, str]:
        try:
            return recipe.make(number), ""
        except InputError as error:
            return (None, ()), error.with_flags

    with ThreadPoolExecutor(worker_count()) as pool:
        # A few at a time, so that the threads cannot run far ahead of the disk.
        step = recipe.per_thread * worker_count()
        groups = (pool.map(attempt, numbers[at : at + step]) for at in range(0, len(numbers), step or 1))
        yield chain.from_iterable(groups) if step else map(attempt, numbers)
