"""Tables of series, parsed and resampled once into a file that is then mapped."""

import hashlib
import itertools
import json
import logging
import statistics
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cpc.data.cache_files import built_once, cache_folder, cache_name, require_space, spread
from cpc.data.config import DataConfig
from cpc.data.held import read_each, warn_of_skipped
from encoders.errors import InputError
from encoders.io.resampling import Piece, Resampler
from encoders.io.series import Signal, choose_signals, signal_columns, table_signals
from encoders.io.tables.files import TableFile
from encoders.io.tables.roles import Roles
from encoders.messages import some
from encoders.spec import ModelSpec

log = logging.getLogger(__name__)

VERSION, SURVEYED_TABLES, SURVEYED_RECORDINGS = 2, 20, 200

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


class Tables(NamedTuple):
    """Holds the recordings of some tables, on one grid of times."""

    recordings: dict[Path, dict[str, list[Stretch]]]
    """By file and id."""
    signals: tuple[str, ...]
    time_step: float | None


def read_tables(paths: Sequence[Path], config: DataConfig, spec: ModelSpec) -> Tables:
    """Read tables, or their cache.

    What `spec` leaves open, the signals and their time step, is decided here.
    """
    folder = cache_folder(config.cache_dir)

    def build(output: IO[bytes]) -> dict[str, Any]:
        with tempfile.TemporaryFile(dir=folder) as spool:
            return _Builder(config, spec, folder, spool).build(paths, output)

    if config.cache == "off":
        with tempfile.TemporaryFile(dir=folder) as file:
            index = build(file)
            content = np.memmap(file, np.uint8, "r")
    else:
        settings = [VERSION, spec.series.signals, spec.series.time_step, spec.read_with, config.group]
        name = cache_name([*settings, config.reading.given()], (path.absolute() for path in paths))
        index = built_once(folder / f"{name}.series", build, lambda index: index["bytes"])
        content = np.memmap(folder / f"{name}.series", np.uint8, "r")
    log.info("%s", index["roles"])
    warn_of_skipped(index["problems"])
    mapped, recordings = np.asarray(content), dict[Path, dict[str, list[Stretch]]]()
    for number, key, start, (offset, size), constant, tracks, digest in index["stretches"]:
        values = mapped[offset : offset + size].view(np.float32).reshape(-1, len(index["signals"]))
        columns = {name: np.array([text], object) for name, text in constant.items()}
        stretch = Stretch(start, values, columns, _Tracks(mapped, tracks), digest)
        recordings.setdefault(paths[number], {}).setdefault(key, []).append(stretch)
    return Tables(recordings, tuple(index["signals"]), index["time_step"])


def usual_step(signals: Sequence[Signal]) -> float | None:
    """Give the median time step of the recordings that have times."""
    steps = [step for signal in spread(signals, SURVEYED_RECORDINGS) if (step := signal.step)]
    return statistics.median_low(steps) if steps else None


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

    file: int
    key: str
    start: float
    values: list[Extent] = field(default_factory=list)
    columns: dict[str, list[Extent]] = field(default_factory=dict)
    constant: dict[str, str | None] = field(default_factory=dict)


class _Builder:
    def __init__(self, config: DataConfig, spec: ModelSpec, folder: Path, spool: IO[bytes]) -> None:
        self._reading, self._group = config.reading.over(spec.read_with), config.group
        self._signals, self._step = spec.series.signals, spec.series.time_step
        self._folder, self._spool = folder, spool

    def build(self, paths: Sequence[Path], output: IO[bytes]) -> dict[str, Any]:
        surveyed = self._survey(paths)
        described = list[str]()

        def read(number: int) -> Iterator[_Spooled]:
            table = surveyed.pop(paths[number], None) or TableFile(paths[number], self._reading.encoding)
            roles = self._roles(table)
            yield from self._spooled(number, table_signals(roles, table.parts()))
            described[:] = described or [_describe(roles)]

        found, problems = read_each(range(len(paths)), read)
        if not found:
            raise InputError(f"Every value of {some(self._signals)} is missing. Check --signals.")
        require_space(self._folder, self._spool.tell(), "The cache of these tables")
        stretches = [self._gather(each, output) for each in found]
        output.flush()
        facts = {"signals": self._signals, "time_step": self._step, "roles": described[0]}
        return facts | {"problems": problems, "stretches": stretches, "bytes": output.tell()}

    def _roles(self, table: TableFile) -> Roles:
        return Roles(table.survey, self._reading, self._signals, self._group)

    def _survey(self, paths: Sequence[Path]) -> dict[Path, TableFile]:
        tables, starts = dict[Path, TableFile](), list[Signal]()
        for path in spread(paths, SURVEYED_TABLES) if len(paths) > 1 else ():
            with suppress(InputError):  # It is named when it is read.
                tables[path] = TableFile(path, self._reading.encoding)
        tables = tables or {paths[0]: TableFile(paths[0], self._reading.encoding)}
        self._signals = self._signals or tuple(choose_signals(list(map(self._roles, tables.values()))))
        for table in () if self._step else tables.values():
            with suppress(InputError):
                starts += next(table_signals(self._roles(table), table.parts()))
        self._step = self._step or usual_step(starts)
        return tables

    def _spooled(self, file: int, parts: Iterable[list[Signal]]) -> Iterator[_Spooled]:
        resamplers, found = dict[str, Resampler](), dict[str, list[_Spooled]]()
        for part, following in itertools.pairwise(itertools.chain(parts, [[]])):
            going_on = {signal.key for signal in following}
            for signal in part:
                resampler = resamplers.pop(signal.key, None) or Resampler(self._step, self._reading.gap)
                own = found.setdefault(signal.key, [])
                for piece in resampler.push(signal, signal.key not in going_on):
                    own += [] if piece.continues else [_Spooled(file, signal.key, float(piece.start))]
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
            if spooled.constant.setdefault(name, cells[0]) != cells[0] or len(starts) > 1:
                spooled.constant[name] = None

    def _gather(self, spooled: _Spooled, output: IO[bytes]) -> list[Any]:
        digest = hashlib.sha256()

        def copy(extents: list[Extent]) -> Extent:
            output.write(bytes(-output.tell() % 4))
            first = output.tell()
            for offset, size in extents:
                self._spool.seek(offset)
                output.write(content := self._spool.read(size))
                digest.update(content)
            return first, output.tell() - first

        values, name = copy(spooled.values), digest.hexdigest()[:16]
        constant = {column: text for column, text in spooled.constant.items() if text is not None}
        tracks = {column: copy(each) for column, each in spooled.columns.items() if column not in constant}
        return [spooled.file, spooled.key, spooled.start, values, constant, tracks, name]


def _describe(roles: Roles) -> str:
    signals = signal_columns(roles)
    used = (*roles.time, *roles.ids, *signals, *roles.indexes)
    parts = {
        "time (--time)": " and ".join(roles.time) or "none",
        "signals (--signals)": some(signals, 30),
        "ids (--id)": some(roles.ids),
        "labels (--label-columns)": some((name for name in roles.sheet.cells if name not in used), 20),
        "left out": some(name.replace(":_", " column ") for name in roles.indexes),
    }
    return "\n  ".join(
        [f"In {roles.sheet.name}:", *(f"{role}: {names}" for role, names in parts.items() if names)]
    )
