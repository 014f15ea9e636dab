"""Stretches that people mark in Audacity or Raven."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import Literal

from cpc.data.tables import Table, as_seconds, first_lines, parse_seconds, parse_table
from encoders.errors import InputError
from encoders.io.names import column_name, unquote
from encoders.messages import counted, some

log = logging.getLogger(__name__)

BEGIN, END, OFFSET = "begin_time_(s)", "end_time_(s)", "file_offset_(s)"
LABEL_COLUMNS = ("annotation", "label", "species", "class", "common_name", "call_type")
# What Raven fills in itself, and what its measurements are called.
RAVENS_OWN = r"selection|view|channel|(begin|end)_(file|path|date.*|clock_time|hour)"
MEASUREMENT = r".*(\(.*\)|sample|length|time|freq|pfc|entropy|snr|score|confidence|rank|count|occupancy).*"
UNNAMED = "marked"
# Beside --segments, a clip with a value in this column is one mark from end to end.
MARK_COLUMN = "mark"

Segments = list[tuple[float, float, str]]


def marks_format(path: Path) -> Literal["raven", "audacity"] | None:
    """Tell from its first lines whether Raven or Audacity wrote a file."""
    if path.suffix.lower() not in (".txt", ".tsv", ".csv"):
        return None
    lines = [line for line in first_lines(path) if line.strip()]
    if any(BEGIN in column_name(line) for line in lines):
        return "raven"
    if not lines and path.suffix.lower() == ".txt":
        return "audacity"  # Somebody has listened, and found nothing to mark.
    # Whole numbers alone are a table of numbered utterances, or the paper's frame labels.
    is_audacity = lines and re.fullmatch(
        r'[ "]*-?\d+[.,][\dEe+-]+[ "]*\t[ "]*[\d.,Ee+-]+[ "]*(\t[^\t]*)?\t*', lines[0]
    )
    return "audacity" if is_audacity else None


def read_marks(path: Path, text: str, form: str, label: str | None) -> dict[str, Segments]:
    """Read the marks, by their recording's name. That is empty if the file does not give it."""
    found = _read_raven(path, text, label) if form == "raven" else {"": _read_audacity(path, text)}
    for start, end, _ in (each for segments in found.values() for each in segments):
        if end < start:
            raise InputError(f"{path}: a mark ends at {end:g} s, before its start at {start:g} s.")
    # If no mark has a name, all are of one class.
    is_named = any(name for segments in found.values() for *_, name in segments)
    if is_named and (count := sum(not name for segments in found.values() for *_, name in segments)):
        log.warning("%s: left out %s without a name.", path, counted(count, "mark"))
    return {key: [(a, b, name if is_named else UNNAMED) for a, b, name in own] for key, own in found.items()}


def _read_audacity(path: Path, text: str) -> Segments:
    segments = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.startswith("\\"):  # Those lines hold a frequency range.
            start, end, name, *_ = (unquote(cell.strip()) for cell in [*line.split("\t"), "", ""])
            # Without the score that cpc predict adds, so that its events can be corrected and learned from.
            where, name = f"{path}, line {number}", re.sub(r" \([01]\.\d\d\)$", "", name)
            # A mark may be dragged to before the start of its track.
            start = "0" if start.startswith("-") and as_seconds(start[1:]) is not None else start
            segments.append(
                (parse_seconds(start, f"{where}: start"), parse_seconds(end, f"{where}: end"), name)
            )
    return segments


def _read_raven(path: Path, text: str, label: str | None) -> dict[str, Segments]:
    table, found = parse_table(path, text, [BEGIN, END]), defaultdict[str, Segments](list)
    column = _label_column(table, label)
    for index, row in enumerate(table.rows):
        start, end, offset = (table.seconds(index, name) for name in (BEGIN, END, OFFSET))
        if start is None or end is None:
            raise InputError(f"{table.where(index)} lacks its Begin Time or End Time.")
        if offset is not None:  # Begin Time runs on through a sequence of files.
            start, end = offset, round(offset + end - start, 9)
        name = row.get("begin_path", "").replace("\\", "/") or row.get("begin_file", "")
        found[name].append((start, end, row[column] if column else ""))
    if len(found) > 1 and OFFSET not in table.columns:
        raise InputError(f"{path} spans several recordings. In Raven, add the measurement File Offset.")
    # Each view of a selection has a row of its own.
    return {name: list(dict.fromkeys(segments)) for name, segments in found.items()} or {"": []}


def _is_measured(table: Table, name: str) -> bool:
    """Whole numbers under a name of the user's own may be classes."""
    cells = [row[name] for row in table.rows if row[name]]
    if not cells or not all(
        re.fullmatch(r"(?i)([-+\d.,;:e ]|nan|inf(inity)?|\u221e)+", cell) for cell in cells
    ):
        return False
    has_fractions = any(re.search(r"\d[.,]\d", cell) for cell in cells)
    return name not in LABEL_COLUMNS and (has_fractions or bool(re.fullmatch(MEASUREMENT, name)))


def _label_column(table: Table, typed: str | None) -> str | None:
    own = [
        name for name in table.columns if not (re.fullmatch(RAVENS_OWN, name) or _is_measured(table, name))
    ]
    filled = [name for name in own if any(row[name] for row in table.rows)]
    choices = (
        [column_name(typed)] if typed else [name for name in LABEL_COLUMNS if name in filled][:1] or filled
    )
    if len(choices) > 1 or not set(choices) <= set(table.columns):
        raise InputError(
            f"Choose the label column of {table.path} with --label: it has {some(own) or 'none'}."
        )
    return next(iter(choices), None)
