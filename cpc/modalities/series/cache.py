"""Tables of series, parsed and resampled once into a file that is then mapped."""

import logging
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cpc.data.cache import Made, Recipe, cached, kept_in
from cpc.data.cache_files import cache_name
from cpc.data.compact import spread
from cpc.data.config import DataConfig
from cpc.data.problems import warn_of_skipped
from cpc.modalities.series.description import describe, doubts
from cpc.modalities.series.stretches import Stretch, read_stretches, stored_stretches
from encoders.errors import InputError
from encoders.io.records import Record, differing_units, files_beside, open_record
from encoders.io.series import Signal, choose_signals, table_signals
from encoders.io.tables.files import TableFile
from encoders.io.tables.roles import Roles
from encoders.messages import some
from encoders.spec import ModelSpec

log = logging.getLogger(__name__)

VERSION, SURVEYED_TABLES, SURVEYED_RECORDINGS = 3, 20, 200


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
        found = cached(recipe, paths, folder, [cache_name([], files_beside(path)) for path in paths])
    recordings = dict[Path, dict[str, list[Stretch]]]()
    for number in (number for number in range(len(paths)) if number not in found.problems):
        content, own = found.bytes_of(number), found.facts[number]
        if not recordings and own["stretches"]:
            log.info("%s", own["roles"])
        if by_key := read_stretches(content, own["stretches"], len(builder.signals)):
            recordings[paths[number]] = by_key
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
                elif isinstance(each, Record) and (step := each.step(self.signals)):
                    steps.append(step)
        return [
            self.signals,
            self.step or usual_step(starts) or (statistics.median_low(steps) if steps else None),
        ], ()

    def build(self, path: Path) -> Made:
        opened = self._surveyed.pop(path, None) or self._open(path)
        facts: dict[str, Any] = {"units": {}, "doubts": []}
        if isinstance(opened, Record):
            parts = opened.parts(self.signals, self.step)
            units = [opened.units[number] for number in opened.find(self.signals)] if opened.signals else []
            facts["units"] = dict(zip(self.signals, units, strict=False))
            facts["roles"] = f"In {path}:\n  signals (--signals): {some(self.signals, 30)}"
        else:
            parts = table_signals(roles := self._roles(opened), opened.parts())
            facts |= {"roles": describe(roles), "doubts": doubts(roles)}
        facts["stretches"], content, respelled = stored_stretches(
            parts, self.step, self._reading.gap, self._folder
        )
        facts["doubts"] += [
            (name, f"In {path}, one label of {name} is spelled {some(map(repr, own))}. The first counts.")
            for name, own in respelled.items()
        ]
        return facts, content

    def _open(self, path: Path) -> TableFile | Record:
        return open_record(path, self._reading, self.signals) or TableFile(path, self._reading.encoding)

    def _roles(self, table: TableFile) -> Roles:
        return Roles(table.survey, self._reading, self.signals, self._group)


def _shared(records: Sequence[Record], paths: Sequence[Path]) -> list[str]:
    """The signals that most of the records have."""
    counts = Counter(name for record in records for name in record.signals)
    if shared := [name for name, count in counts.items() if 2 * count > len(records)]:
        return shared
    raise InputError(
        f"No signal is in most of the files, such as {paths[0]}. They have {some(counts, 20) or 'none'}. "
        "Choose with --signals."
    )
