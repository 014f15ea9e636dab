"""Recordings of series as bytes: resampled, split at their gaps, and with their labels in runs."""

import hashlib
import itertools
import json
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cpc.data.cache_files import require_space
from encoders.io.files import naming_failures, read_at
from encoders.io.names import respellings
from encoders.io.resampling import Piece, Resampler
from encoders.io.series import Signal

MOST_SPELLINGS = 8

Extent = tuple[int, int]
"""An offset and a size, in bytes."""


class Stretch(NamedTuple):
    """Holds a part of a recording that has no long gap."""

    start: float
    values: np.ndarray
    columns: Mapping[str, np.ndarray]
    """One value, or one for each sample."""
    tracks: Mapping[str, np.ndarray] = {}
    """Further columns, which are known to change."""
    digest: str | None = None


def stored_stretches(
    parts: Iterable[list[Signal]], step: float | None, gap: float | None, folder: Path
) -> tuple[list[Any], Iterator[bytes], dict[str, list[str]]]:
    """Give a list for `read_stretches`, which fills as the bytes are taken, and the respelled labels."""
    with naming_failures(folder), ExitStack() as on_failure:
        spool = on_failure.enter_context(tempfile.TemporaryFile(dir=folder))
        found = list((spooler := _Spooler(spool, step, gap)).spooled(parts))
        require_space(folder, spool.tell(), "The cache of these series")
        on_failure.pop_all()
    respelled = {name: own for each in found for name, own in each.spellings.items() if len(own) > 1}
    stretches = list[Any]()
    return stretches, spooler.gathered(found, stretches), respelled


def read_stretches(content: np.ndarray, stretches: list[Any], channels: int) -> dict[str, list[Stretch]]:
    """Give the stretches of each recording in these bytes, by its key."""
    found = dict[str, list[Stretch]]()
    for key, start, (offset, size), constant, tracks, digest in stretches:
        values = content[offset : offset + size].view(np.float32).reshape(-1, channels)
        columns = {name: np.array([text], object) for name, text in constant.items()}
        found.setdefault(key, []).append(Stretch(start, values, columns, _Tracks(content, tracks), digest))
    return found


class _Tracks(Mapping[str, np.ndarray]):
    """Stored as lines of JSON, each with some values and how often they repeat, and decoded on demand."""

    def __init__(self, content: np.ndarray, extents: dict[str, Extent]) -> None:
        self._content, self._extents = content, extents

    def __getitem__(self, name: str) -> np.ndarray:
        offset, size = self._extents[name]
        runs = map(json.loads, self._content[offset : offset + size].tobytes().splitlines())
        return np.concatenate([np.array(texts, object).repeat(counts) for texts, counts in runs])

    def __contains__(self, name: object) -> bool:
        return name in self._extents

    def __iter__(self) -> Iterator[str]:
        return iter(self._extents)

    def __len__(self) -> int:
        return len(self._extents)


@dataclass(slots=True)
class _Spooled:
    """A stretch whose parts lie scattered, because the rows of a table's recordings may alternate."""

    key: str
    start: float
    values: list[Extent] = field(default_factory=list)
    columns: dict[str, list[Extent]] = field(default_factory=dict)
    spellings: dict[str, list[str]] = field(default_factory=dict)
    """For each column, how its one label is spelled. It is empty if the label changes."""


class _Spooler:
    def __init__(self, spool: IO[bytes], step: float | None, gap: float | None) -> None:
        self._spool, self._step, self._gap = spool, step, gap

    def spooled(self, parts: Iterable[list[Signal]]) -> Iterator[_Spooled]:
        resamplers, found = dict[str, Resampler](), dict[str, list[_Spooled]]()
        for part, following in itertools.pairwise(itertools.chain(parts, [[]])):
            going_on = {signal.key for signal in following}
            for signal in part:
                resampler = resamplers.pop(signal.key, None) or Resampler(self._step, self._gap)
                own = found.setdefault(signal.key, [])
                for piece in resampler.push(signal, signal.key not in going_on):
                    own += [] if piece.continues else [_Spooled(signal.key, float(piece.start))]
                    self._append(own[-1], piece)
                if signal.key in going_on:
                    resamplers[signal.key] = resampler
        return itertools.chain(*found.values())

    def _append(self, spooled: _Spooled, piece: Piece) -> None:
        def write(content: bytes) -> Extent:
            return self._spool.tell(), self._spool.write(content)

        spooled.values.append(write(piece.values.tobytes()))
        for name, cells in piece.columns.items():
            starts = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1]]))
            runs = [cells[starts].tolist(), np.diff(starts, append=len(piece.values)).tolist()]
            spooled.columns.setdefault(name, []).append(write(json.dumps(runs).encode() + b"\n"))
            # A slip in one row must not turn a recording's label into one that changes.
            if before := spooled.spellings.get(name, runs[0][:1]):
                own = list(dict.fromkeys([*before, *runs[0]]))
                is_one = len(own) == 1 or (len(own) <= MOST_SPELLINGS and respellings(own) == [own])
                spooled.spellings[name] = own if is_one else []

    def gathered(self, found: list[_Spooled], stretches: list[Any]) -> Iterator[bytes]:
        """Each stretch's bytes end to end. `stretches` is told where they are."""
        position = 0

        def copy(extents: list[Extent]) -> Generator[bytes, None, Extent]:
            nonlocal position
            for offset, size in extents:
                digest.update(content := read_at(self._spool, offset, size))
                yield content
            first, size = position, sum(size for _, size in extents)
            yield bytes(-size % 4)  # So that the floats that follow are aligned.
            position += size + -size % 4
            return first, size

        with self._spool:
            for spooled in found:
                digest, tracks = hashlib.sha256(), {}
                values = yield from copy(spooled.values)
                name = digest.hexdigest()[:16]
                constant = {column: own[0] for column, own in spooled.spellings.items() if own}
                for column in (column for column in spooled.columns if column not in constant):
                    tracks[column] = yield from copy(spooled.columns[column])
                stretches.append([spooled.key, spooled.start, values, constant, tracks, name])
