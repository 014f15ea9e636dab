"""Tables of series, parsed and resampled once into a file that is then mapped."""

import hashlib
import itertools
import json
import logging
import statistics
import tempfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpc.data.cache import Made, Recipe, cached, kept_in
from cpc.data.cache_files import cache_name, require_space, spread, warn_of_skipped
from cpc.data.config import DataConfig
from cpc.modalities.series.description import describe, doubts
from encoders.errors import InputError
from encoders.io.files import naming_failures, read_at
from encoders.io.records import Record, differing_units, open_record
from encoders.io.resampling import Piece, Resampler
from encoders.io.series import Signal, choose_signals, table_signals
from encoders.io.tables.files import TableFile
from encoders.io.tables.roles import Roles
from encoders.io.text import respellings
from encoders.messages import some
from encoders.spec import ModelSpec

log = logging.getLogger(__name__)

VERSION, SURVEYED_TABLES, SURVEYED_RECORDINGS = 3, 20, 200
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
        content, own = found.bytes_of(number), found.facts[number]
        if not recordings and own["stretches"]:
            log.info("%s", own["roles"])
        for key, start, (offset, size), constant, tracks, digest in own["stretches"]:
            values = content[offset : offset + size].view(np.float32).reshape(-1, len(builder.signals))
            columns = {name: np.array([text], object) for name, text in constant.items()}
            stretch = Stretch(start, values, columns, _Tracks(content, tracks), digest)
            recordings.setdefault(paths[number], {}).setdefault(key, []).append(stretch)
    warn_of_skipped(list(found.problems.values()), len(paths))
    facts = [each for each in found.facts if each]
    for doubt in {topic: text for each in reversed(facts) for topic, text in each["doubts"]}.values():
        log.warning("%s", doubt)
    if mixed := differing_units([each["units"] for each in facts]):
        log.warning(
            "The files give %s in different units, and they are read as they are. Convert them.", some(mixed)
        )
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
    spellings: dict[str, list[str]] = field(default_factory=dict)
    """For each column, how its one label is spelled. It is empty if the label changes."""


class _Builder:
    def __init__(self, config: DataConfig, spec: ModelSpec, folder: Path) -> None:
        self._reading, self._group = config.reading.over(spec.read_with), config.group
        self.signals, self.step = spec.series.signals, spec.series.time_step
        self._folder, self._surveyed = folder, dict[Path, TableFile | Record]()

    def survey(self, paths: Sequence[Path]) -> Made:
        """The signals and their time step."""
        for path in paths if len(paths) > 1 else ():
            with suppress(InputError):  # It is named when it is read.
                self._surveyed[path] = self._open(path)
        self._surveyed |= {} if self._surveyed else {paths[0]: self._open(paths[0])}
        tables = [each for each in self._surveyed.values() if isinstance(each, TableFile)]
        records = [each for each in self._surveyed.values() if isinstance(each, Record) and each.signals]
        if not self.signals:
            self.signals = tuple(
                choose_signals(list(map(self._roles, tables))) if tables else _shared(records, paths)
            )
        starts, steps = list[Signal](), list[float]()
        for each in () if self.step else (*tables, *records):
            with suppress(InputError):
                if isinstance(each, TableFile):
                    starts += next(table_signals(self._roles(each), each.parts()))
                elif step := each.step(self.signals):
                    steps.append(step)
        return [
            self.signals,
            self.step or usual_step(starts) or (statistics.median_low(steps) if steps else None),
        ], ()

    def build(self, path: Path) -> Made:
        opened, stretches = self._surveyed.pop(path, None) or self._open(path), list[Any]()
        facts: dict[str, Any] = {"stretches": stretches, "units": {}, "doubts": []}
        if isinstance(opened, Record):
            parts = opened.parts(self.signals, self.step)
            units = [opened.units[number] for number in opened.find(self.signals)] if opened.signals else []
            facts["units"] = dict(zip(self.signals, units, strict=False))
            facts["roles"] = f"In {path}:\n  signals (--signals): {some(self.signals, 30)}"
        else:
            parts = table_signals(roles := self._roles(opened), opened.parts())
            facts |= {"roles": describe(roles), "doubts": doubts(roles)}
        with naming_failures(self._folder), ExitStack() as on_failure:
            self._spool = on_failure.enter_context(tempfile.TemporaryFile(dir=self._folder))
            found = list(self._spooled(parts))
            require_space(self._folder, self._spool.tell(), "The cache of this table")
            on_failure.pop_all()
        facts["doubts"] += [
            (name, f"In {path}, one label of {name} is spelled {some(map(repr, own))}. The first counts.")
            for each in found
            for name, own in each.spellings.items()
            if len(own) > 1
        ]
        return facts, self._gathered(found, stretches)

    def _open(self, path: Path) -> TableFile | Record:
        return open_record(path, self._reading, self.signals) or TableFile(path, self._reading.encoding)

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
            # A slip in one row must not turn a recording's label into one that changes.
            if before := spooled.spellings.get(name, runs[0][:1]):
                own = list(dict.fromkeys([*before, *runs[0]]))
                is_one = len(own) == 1 or (len(own) <= MOST_SPELLINGS and respellings(own) == [own])
                spooled.spellings[name] = own if is_one else []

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
                constant = {column: own[0] for column, own in spooled.spellings.items() if own}
                for column in (column for column in spooled.columns if column not in constant):
                    tracks[column] = yield from copy(spooled.columns[column])
                stretches.append([spooled.key, spooled.start, values, constant, tracks, name])


def _shared(records: Sequence[Record], paths: Sequence[Path]) -> list[str]:
    """The signals that most of the records have."""
    counts = Counter(name for record in records for name in record.signals)
    if shared := [name for name, count in counts.items() if 2 * count > len(records)]:
        return shared
    raise InputError(
        f"No signal is in most of the files, such as {paths[0]}. They have {some(counts, 20) or 'none'}. "
        "Choose with --signals."
    )
