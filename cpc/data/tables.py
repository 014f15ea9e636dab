"""Manifests and other tables with known columns, as rows of text. encoders/io/tables does the reading."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from encoders.errors import InputError
from encoders.io.tables.delimited import HEADER_SEARCH_LINES, layout_with, missing_columns, read_cells
from encoders.io.tables.files import json_rows
from encoders.io.text import column_name, read_text
from encoders.kinds import JSON_SUFFIXES, TABLE_SUFFIXES
from encoders.messages import some


@dataclass(frozen=True)
class Table:
    """Holds the rows of a table as text, by their normalised column names."""

    path: Path
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]
    """Where each row stands in the file, for messages."""

    def seconds(self, row: int, column: str) -> float | None:
        """Read a time with a decimal point or comma, or give None for an empty cell."""
        typed = self.rows[row].get(column, "")
        if typed.casefold() in ("", "na", "n/a", "#n/a", "nan", "null", "none"):
            return None
        return parse_seconds(typed, f"{self.where(row)}: {column}")

    def where(self, row: int) -> str:
        """Name a row's place in the file."""
        return f"{self.path}, line {self.lines[row]}"


def parse_seconds(typed: str, where: str) -> float:
    """Read a number of seconds that is not negative. `where` names the cell if it is not one."""
    try:
        value = float(typed.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{where} is {typed!r}, but must be a number of seconds, 0 or more.")
    return value


def read_table(path: Path, required: Sequence[str], encoding: str | None = None) -> Table:
    """Read a CSV, TSV or JSON Lines table. Its header is the first line that has the `required` columns."""
    return parse_table(path, read_text(path, encoding), required)


def parse_table(path: Path, text: str, required: Sequence[str]) -> Table:
    """Do the same for text that has been read already."""
    return (_from_json_lines if path.suffix.lower() in JSON_SUFFIXES else _from_delimited)(
        path, text, required
    )


def is_manifest(path: Path) -> bool:
    """Say whether a file is a table with a column of paths."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return False
    try:
        start = first_lines(path)
        if path.suffix.lower() in JSON_SUFFIXES:
            return bool(_from_json_lines(path, "\n".join(start[:-1] or start), ["path"]))
        return bool(layout_with(path, "\n".join(start), ["path"]))
    except InputError:
        return False


def first_lines(path: Path) -> list[str]:
    """Read enough to find a header. The names that we look for are ASCII, so any encoding will do."""
    return read_text(path, "utf-8", 1 << 16).split("\n")[:HEADER_SEARCH_LINES]


def _from_json_lines(path: Path, text: str, required: Sequence[str]) -> Table:
    found = json_rows(path, text)
    rows = [{column_name(key): _json_cell(value) for key, value in row.items()} for row in found.values()]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if not set(required) <= set(columns):
        raise missing_columns(path, required, some(columns))
    return Table(path, columns, [dict.fromkeys(columns, "") | row for row in rows], list(found))


def _json_cell(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _from_delimited(path: Path, text: str, required: Sequence[str]) -> Table:
    layout = layout_with(path, text, required)
    columns = [
        name for name, typed in zip(layout.names, layout.header or (), strict=True) if column_name(typed)
    ]
    cells, rows, lines = read_cells(path, text, layout, 0), [], []
    for line, *own in zip(cells.index.tolist(), *(cells[name].tolist() for name in columns), strict=True):
        # A stray quote must never swallow the rows below it.
        if any("\n" in cell and (layout.separator in cell or len(own) == 1) for cell in own):
            raise InputError(
                f"{path}, line {line} is malformed: a quote runs on into the next rows. Check its quotes."
            )
        row, is_comment = dict(zip(columns, own, strict=True)), own[0].startswith("# ") and not any(own[1:])
        if any(own) and not is_comment and any(column_name(row[name]) != name for name in required):
            rows.append(row)
            lines.append(line)
    return Table(path, columns, rows, lines)
