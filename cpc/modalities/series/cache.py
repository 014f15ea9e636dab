"""Tables of series, parsed and resampled once into a file that is then mapped."""

import hashlib
import itertools
import json
import logging
import statistics
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpc.data.cache import Made, Recipe, cached, kept_in
from cpc.data.cache_files import cache_name, require_space, spread
from cpc.data.config import DataConfig
from cpc.data.held import warn_of_skipped
from encoders.errors import InputError
from encoders.io.files import naming_failures, read_at
from encoders.io.resampling import Piece, Resampler
from encoders.io.series import Signal, choose_signals, signal_columns, table_signals
from encoders.io.tables.files import TableFile
from encoders.io.tables.roles import Roles
from encoders.messages import some
from encoders.spec import ModelSpec

log = logging.getLogger(__name__)

VERSION, SURVEYED_TABLES, SURVEYED_RECORDINGS = 3, 20, 200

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
    with kept_in(config) as folder:
        builder = _Builder(config, spec, folder)
        settings: list[object] = [VERSION, spec.read_with, config.group, config.reading.given()]
        surveyed = spread(paths, SURVEYED_TABLES)
        if not (builder.signals and builder.step):
            known = [*settings, builder.signals, builder.step]
            survey = Recipe("columns", "columns of tables", known, object, lambda _: builder.survey(surveyed))
            signals, builder.step = cached(survey, paths[:1], folder, [cache_name([], surveyed)]).facts[0]
            builder.signals = tuple(signals)
        settings += [builder.signals, builder.step]
        recipe = Recipe("series", "series", settings, object, lambda n: builder.build(paths[n]), per_thread=0)
        found = cached(recipe, paths, folder)
    recordings = dict[Path, dict[str, list[Stretch]]]()
    for number in (number for number in range(len(paths)) if number not in found.problems):
        content, facts = found.bytes_of(number), found.facts[number]
        if not recordings and facts["stretches"]:
            log.info("%s", facts["roles"])
        for key, start, (offset, size), constant, tracks, digest in facts["stretches"]:
            values = content[offset : offset + size].view(np.float32).reshape(-1, len(builder.signals))
            columns = {name: np.array([text], object) for name, text in constant.items()}
            stretch = Stretch(start, values, columns, _Tracks(content, tracks), digest)
            recordings.setdefault(paths[number], {}).setdefault(key, []).append(stretch)
    warn_of_skipped(list(found.problems.values()))
    if not recordings:
        raise InputError(f"Every value of {some(builder.signals)} is missing. Check --signals.")
    return Tables(recordings, builder.signals, builder.step)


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

    key: str
    start: float
    values: list[Extent] = field(default_factory=list)
    columns: dict[str, list[Extent]] = field(default_factory=dict)
    constant: dict[str, str | None] = field(default_factory=dict)


class _Builder:
    def __init__(self, config: DataConfig, spec: ModelSpec, folder: Path) -> None:
        self._reading, self._group = config.reading.over(spec.read_with), config.group
        self.signals, self.step = spec.series.signals, spec.series.time_step
        self._folder, self._surveyed = folder, dict[Path, TableFile]()

    def survey(self, paths: Sequence[Path]) -> Made:
        """The signals and their time step."""
        tables, starts = self._surveyed, list[Signal]()
        for path in paths if len(paths) > 1 else ():
            with suppress(InputError):  # It is named when it is read.
                tables[path] = TableFile(path, self._reading.encoding)
        tables |= {} if tables else {paths[0]: TableFile(paths[0], self._reading.encoding)}
        self.signals = self.signals or tuple(choose_signals(list(map(self._roles, tables.values()))))
        for table in () if self.step else tables.values():
            with suppress(InputError):
                starts += next(table_signals(self._roles(table), table.parts()))
        return [self.signals, self.step or usual_step(starts)], ()

    def build(self, path: Path) -> Made:
        table = self._surveyed.pop(path, None) or TableFile(path, self._reading.encoding)
        roles, stretches = self._roles(table), list[Any]()
        with naming_failures(self._folder), ExitStack() as on_failure:
            self._spool = on_failure.enter_context(tempfile.TemporaryFile(dir=self._folder))
            found = list(self._spooled(table_signals(roles, table.parts())))
            require_space(self._folder, self._spool.tell(), "The cache of this table")
            on_failure.pop_all()
        return {"roles": _describe(roles), "stretches": stretches}, self._gathered(found, stretches)

    def _roles(self, table: TableFile) -> Roles:
        return Roles(table.survey, self._reading, self.signals, self._group)

    def _spooled(self, parts: Iterable[list[Signal]]) -> Iterator[_Spooled]:
        resamplers, found = dict[str, Resampler](), dict[str, list[_Spooled]]()
        for part, following in itertools.pairwise(itertools.chain(parts, [[]])):
            going_on = {signal.key for signal in following}
            for signal in part:
                resampler = resamplers.pop(signal.key, None) or Resampler(self.step, self._reading.gap)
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
            if spooled.constant.setdefault(name, cells[0]) != cells[0] or len(starts) > 1:
                spooled.constant[name] = None

    def _gathered(self, found: list[_Spooled], stretches: list[Any]) -> Iterator[bytes]:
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
                constant = {column: text for column, text in spooled.constant.items() if text is not None}
                for column in (column for column in spooled.columns if column not in constant):
                    tracks[column] = yield from copy(spooled.columns[column])
                stretches.append([spooled.key, spooled.start, values, constant, tracks, name])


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
