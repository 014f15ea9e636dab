"""Labelled stretches of time, from the alignment formats that people have."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from cpc.data.columns import DURATION, END, PATH, START, time_columns
from cpc.data.folders import visible_files
from cpc.data.marks import marks_format, read_marks
from cpc.data.tables import Table, as_seconds, parse_seconds, parse_table
from cpc.data.textgrid import parse_textgrid
from cpc.data.utterances import UtteranceIndex, shared_folders
from encoders.errors import InputError
from encoders.io.names import as_label, column_name
from encoders.io.tables.delimited import Column
from encoders.io.tables.numbers import Numbers
from encoders.io.tables.reading import DateOrder, Reading
from encoders.io.tables.sheet import as_sheet
from encoders.io.tables.times import holds_dates, read_times
from encoders.io.text import read_text
from encoders.messages import some

log = logging.getLogger(__name__)

NAMED_LIKE_THE_AUDIO = (".textgrid", ".phn")
ID_COLUMNS = ("utterance", "utterance_id", "utt", "utt_id", "path", "file", "filename", "id")
END_OR_DURATION = Column("end", f"{END.pattern}|{DURATION.pattern}".replace("?P<unit>", ""))
# The paper's labels belong to 25 ms frames, 10 ms apart. Each covers the 10 ms about its frame's centre.
PAPER_HOP, PAPER_FRAME = 0.010, 0.025


@dataclass
class Alignment:
    """Holds the segments of one file: (start, end, label), in seconds."""

    origin: str
    segments: list[tuple[float, float, str]] = field(default_factory=list)
    duration: float | None = None
    """How long the format says that the whole file is, if it does."""
    in_samples: bool = False
    first: float = 0.0
    """The time at which the format says that the file starts."""

    def fitted(self, path: Path, seconds: float, tolerance: float) -> "Alignment":
        """Give the labels on the audio's own clock.

        Refuse those that outlast it or claim another duration: they are of other audio.
        """
        # Praat can keep the times of a longer sound for a part that is cut from it.
        if self.duration and abs(self.duration - self.first - seconds) < min(
            tolerance, abs(self.duration - seconds)
        ):
            moved = [(start - self.first, end - self.first, label) for start, end, label in self.segments]
            return Alignment(self.origin, moved, self.duration - self.first)
        claimed = self.duration or max((end for _, end, _ in self.segments), default=0.0)
        if claimed > seconds + tolerance or (self.duration and claimed < seconds - tolerance):
            raise InputError(
                f"{self.origin} covers {claimed:.3f} s, but {path} lasts {seconds:.3f} s: more than two "
                "frames apart. Check that the labels belong to this audio, and their unit of time."
            )
        return self


def segment_at(segments: Sequence[tuple[float, float, str]], times: np.ndarray) -> np.ndarray:
    """Find the labelled segment that holds each of the rising times, or -1.

    In an overlap, the later start wins.
    """
    found, edges = np.full(len(times), -1), np.array([each[:2] for each in segments]).reshape(-1, 2)
    spans = np.searchsorted(times, edges).tolist()
    for index in np.argsort(edges[:, 0], kind="stable").tolist():
        if segments[index][2]:
            found[slice(*spans[index])] = index
    return found


def read_alignments(
    source: Path,
    rates: Mapping[Path, int],
    label: str | None = None,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
) -> dict[Path, Alignment]:
    """Read the alignments in a file or folder. `rates` gives each audio file's own sample rate.

    `label` names the column of a table or the tier of a TextGrid.
    """
    files = [source]
    if source.is_dir():
        files = [
            path
            for path in visible_files(source)
            if path.suffix.lower() in (*NAMED_LIKE_THE_AUDIO, ".ctm") or marks_format(path)
        ]
        if not files:
            raise InputError(f"--segments {source} holds no .TextGrid, .PHN, .ctm, Raven or Audacity files.")
    index, names = UtteranceIndex(rates), []
    matches: dict[Path, list[tuple[int, Alignment]]] = defaultdict(list)
    for file in files:
        found, has_marks = list(_read_file(file, label, encoding, date_order)), marks_format(file)
        moved = index.find_moved(name for name, _ in found if has_marks and "/" in name != _own_name(file))
        for name, alignment in found:
            names.append(name)
            is_own_name = name == _own_name(file)
            # Raven's table may give a bare name that several recordings have, and lie beside its own.
            beside = (
                has_marks and "/" not in name and index.find(f"{file.parent.absolute()}/{name}", typed=False)
            )
            path = moved[name] if name in moved else beside or index.find(name, typed=not is_own_name)
            if is_own_name and has_marks:
                path = path or _marked_file(index, name, list(rates) if file == source else [])
                if path is None:
                    log.warning("%s is named like no recording, so its marks are not used.", file)
                elif path.stem != file.name.partition(".")[0]:
                    log.info("%s marks %s.", file.name, path.name)
            if path is not None:
                matches[path].append((shared_folders(PurePosixPath(name), path), alignment))
    if not matches:
        raise InputError(
            f"No utterance in {source} names a file of --data. It has {some(names, 2) or 'none'}; "
            f"the files are {some((path.name for path in rates), 2)}."
            + " For several recordings in one table, give the labels in a column of it."
            * any(n.endswith("]") for n in names)
        )
    return {path: _in_seconds(_closest(path, own), rates[path]) for path, own in matches.items()}


def _own_name(path: Path) -> str:
    return path.absolute().with_suffix("").as_posix()


def _marked_file(index: UtteranceIndex, name: str, only: list[Path]) -> Path | None:
    """Marks are saved as in `dawn.Table.1.selections.txt`. A lone file of marks fits a lone recording."""
    folder, _, stem = name.rpartition("/")
    starts = (stem[: found.start()] for found in reversed(list(re.finditer(r"[._ -]", stem))))
    named = next(
        filter(None, (index.find(f"{folder}/{start}", typed=False) for start in starts if start)), None
    )
    return named or (only[0] if len(only) == 1 else None)


def _closest(path: Path, found: list[tuple[int, Alignment]]) -> Alignment:
    """TIMIT repeats file names for every speaker, so the folders decide."""
    most = max(shared for shared, _ in found)
    best = [alignment for shared, alignment in found if shared == most]
    if len(best) > 1:
        raise InputError(f"{path} has several alignments: {some(a.origin for a in best)}. Keep one.")
    return best[0]


def _in_seconds(alignment: Alignment, rate: int) -> Alignment:
    scale = rate if alignment.in_samples else 1
    # Our own tables put an apostrophe before a name that a spreadsheet would run.
    segments = [
        (start / scale, end / scale, as_label(re.sub(r"^'(?=[=+\-@])", "", label)))
        for start, end, label in alignment.segments
    ]
    return replace(alignment, segments=segments, in_samples=False)


def _read_file(
    path: Path, label: str | None, encoding: str | None, order: DateOrder | None
) -> Iterator[tuple[str, Alignment]]:
    text, suffix = read_text(path, encoding), path.suffix.lower()
    own_name = _own_name(path)
    if form := marks_format(path):
        for name, segments in read_marks(path, text, form, label).items():
            yield name or own_name, Alignment(str(path), segments)
    elif suffix == ".textgrid":
        yield own_name, _read_textgrid(path, text, label)
    elif suffix == ".phn":
        yield own_name, _read_phn(path, text)
    elif suffix == ".ctm":
        yield from _read_ctm(path, text).items()
    elif re.match(r"\s*\S+([ \t]+\d+){4,}[ \t]*(\n|$)", text):
        yield from _read_frame_labels(path, text)
    else:
        yield from _read_segment_table(path, text, label, order).items()


def _fields(path: Path, text: str, form: str) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(text.split("\n"), 1):
        if (fields := line.split()) and not fields[0].startswith((";;", "#")):
            if len(fields) < len(form.split()):
                raise InputError(f"{path}, line {number} should read `{form}`, but is {line[:60]!r}.")
            yield f"{path}, line {number}", fields


def _segment(where: str, start: float, end: float, label: str) -> tuple[float, float, str]:
    if end < start:
        raise InputError(f"{where}: the segment ends at {end:g}, before its start at {start:g}.")
    return start, end, label


def _read_textgrid(path: Path, text: str, wanted: str | None) -> Alignment:
    grid = parse_textgrid(path, text)
    tiers = {column_name(name): segments for name, segments in grid.tiers.items()}
    if wanted is not None:
        names = [name for name in tiers if name == column_name(wanted)]
    else:
        names = [name for name in tiers if len(tiers) == 1 or name.endswith(("phone", "phones"))]
    if len(names) != 1:
        raise InputError(f"{path} has the interval tiers {some(tiers) or '(none)'}. Choose one with --label.")
    return Alignment(str(path), tiers[names[0]], grid.end, first=grid.start)


def _read_phn(path: Path, text: str) -> Alignment:
    alignment = Alignment(str(path), in_samples=True)
    for where, (start, end, label, *_) in _fields(path, text, "start end label"):
        if not (start.isdecimal() and end.isdecimal()):
            raise InputError(
                f"{where}: a .PHN file counts whole samples, but this has {start!r} and {end!r}."
            )
        alignment.segments.append(_segment(where, int(start), int(end), label))
    return alignment


def _read_ctm(path: Path, text: str) -> dict[str, Alignment]:
    found: dict[str, Alignment] = {}
    for where, (name, _, start, length, label, *_) in _fields(path, text, "id channel start duration label"):
        begin = parse_seconds(start, f"{where}: start")
        # Rounded, so that 0.1 + 0.2 meets a next segment that starts at 0.3.
        end = round(begin + parse_seconds(length, f"{where}: duration"), 9)
        found.setdefault(name, Alignment(f"{name} in {path}")).segments.append((begin, end, label))
    return found


def _read_frame_labels(path: Path, text: str) -> Iterator[tuple[str, Alignment]]:
    for where, (name, *labels) in _fields(path, text, "id label"):
        changes = [0, *(i for i in range(1, len(labels)) if labels[i] != labels[i - 1]), len(labels)]
        edges = [round((PAPER_FRAME - PAPER_HOP) / 2 + i * PAPER_HOP, 9) for i in changes]
        segments = [(edges[n], edges[n + 1], labels[i]) for n, i in enumerate(changes[:-1])]
        # The audio ends somewhere within one hop after the last frame.
        yield name, Alignment(where, segments, PAPER_FRAME + (len(labels) - 0.5) * PAPER_HOP)


def _count_dates_in_seconds(table: Table, order: DateOrder | None) -> None:
    """A series that has dates counts its seconds from 1970, so its marks must too."""
    cells = [(row, name) for row in table.rows for name in ("start", "end") if row.get(name)]
    if not cells or as_seconds(cells[0][0][cells[0][1]]) is not None:
        return
    sheet = as_sheet(pd.DataFrame({"time": [row[name] for row, name in cells]}), str(table.path))
    if holds_dates(sheet, "time"):
        origin, seconds, _ = read_times(sheet, Numbers(sheet, None), ("time",), Reading(date_order=order))
        for (row, name), own in zip(cells, seconds.tolist(), strict=True):
            row[name] = repr(origin + own)


def _read_segment_table(
    path: Path, text: str, wanted: str | None, order: DateOrder | None
) -> dict[str, Alignment]:
    first_row = re.match(r"\s*[^\s,;]+([\t,; ]) *[\d.]+\1 *[\d.]+\1", text)
    if first_row:
        text = first_row[1].join(["utterance", "start", "end", "label"]) + "\n" + text
    table = parse_table(path, text, [START, END_OR_DURATION])
    _count_dates_in_seconds(table, order)
    times = time_columns(table)
    others = [name for name in table.columns if name not in times.names]
    id_column = next(
        (name for name in (*ID_COLUMNS, *filter(PATH.is_called, others)) if name in others), None
    )
    if id_column is None:
        raise InputError(f"{path} needs a column called utterance; it has {some(table.columns)}.")
    others.remove(id_column)
    choices = others if len(others) == 1 else [name for name in ("label", "phone") if name in others]
    label = next(iter(choices), None) if wanted is None else column_name(wanted)
    if label is None or label not in others:
        raise InputError(f"Choose the label column of {path} with --label: it has {some(others) or 'none'}.")
    found: dict[str, Alignment] = {}
    for index, row in enumerate(table.rows):
        (start, end), name = times.stretch(index), row[id_column]
        if start is None or end is None or not name:
            raise InputError(f"{table.where(index)} lacks its {id_column}, start or end.")
        segment = _segment(table.where(index), start, end, row[label])
        found.setdefault(name, Alignment(f"{name} in {path}")).segments.append(segment)
    return found
