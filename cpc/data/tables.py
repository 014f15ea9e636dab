"""Manifests and other tables with known columns, as rows of text. encoders/io/tables does the reading."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from encoders.errors import InputError
from encoders.io.arrays import as_text
from encoders.io.names import column_name
from encoders.io.tables.delimited import (
    HEADER_SEARCH_LINES,
    Required,
    has_columns,
    layout_with,
    missing_columns,
    read_cells,
)
from encoders.io.tables.files import json_rows, open_parquet
from encoders.io.text import file_size, read_text
from encoders.kinds import JSON_SUFFIXES, PARQUET_SUFFIXES
from encoders.messages import some

PEEKED_BYTES = 1 << 16
_OBJECT_SUFFIXES = (*JSON_SUFFIXES, ".json")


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


def as_seconds(typed: str) -> float | None:
    """Read a number that is not negative, with a decimal point or comma, or give None."""
    with suppress(ValueError):
        return value if 0 <= (value := float(typed.replace(",", "."))) < math.inf else None
    return None


def parse_seconds(typed: str, where: str) -> float:
    """Read a number of seconds that is not negative. `where` names the cell if it is not one."""
    if (value := as_seconds(typed)) is None:
        raise InputError(f"{where} is {typed!r}, but must be a number of seconds, 0 or more.")
    return value


def as_cell(value: object) -> str:
    """Turn a value of JSON or Parquet into text. A list stays JSON."""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else as_text(value).strip()


def read_table(path: Path, required: Required, encoding: str | None = None) -> Table:
    """Read a CSV, TSV, JSON Lines or Parquet table that has the `required` columns."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _from_parquet(path, required, None)
    return parse_table(path, read_text(path, encoding), required)


def table_start(path: Path, required: Required) -> Table:
    """Read its first rows alone, without a word about its encoding."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _from_parquet(path, required, HEADER_SEARCH_LINES)
    start = first_lines(path)
    text = "\n".join(start[:-1] if file_size(path) > PEEKED_BYTES and len(start) > 1 else start)
    if path.suffix.lower() in _OBJECT_SUFFIXES:
        return parse_table(path, text, required)
    names = layout_with(path, text, required).names
    with suppress(InputError):  # Faults in the rows are for the full reading to name.
        return parse_table(path, text, required)
    return Table(path, names, [], [])


def parse_table(path: Path, text: str, required: Required) -> Table:
    """Do the same as `read_table` for text that has been read already."""
    if path.suffix.lower() in _OBJECT_SUFFIXES:
        return _from_objects(path, json_rows(path, text), required)
    return _from_delimited(path, text, required)


def first_lines(path: Path) -> list[str]:
    """Read enough to find a header. The names that we look for are ASCII, so any encoding will do."""
    return read_text(path, "utf-8", PEEKED_BYTES).split("\n")[:HEADER_SEARCH_LINES]


def _from_parquet(path: Path, required: Required, most: int | None) -> Table:
    with open_parquet(path) as file:
        names = [field.name for field in file.schema_arrow if "binary" not in str(field.type)]
        if not has_columns(list(map(column_name, names)), required):
            raise missing_columns(path, required, some(names))
        rows = (
            row for batch in file.iter_batches(most or 1 << 16, columns=names) for row in batch.to_pylist()
        )
        return _from_objects(path, dict(enumerate(islice(rows, most), 1)), required)


def _from_objects(path: Path, found: dict[int, dict[str, Any]], required: Required) -> Table:
    name_of = cache(column_name)
    rows = [{name_of(key): as_cell(value) for key, value in row.items()} for row in found.values()]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if not has_columns(columns, required):
        raise missing_columns(path, required, some(columns))
    return Table(path, columns, [dict.fromkeys(columns, "") | row for row in rows], list(found))


def _from_delimited(path: Path, text: str, required: Required) -> Table:
    layout = layout_with(path, text, required)
    columns = [
        name for name, typed in zip(layout.names, layout.header or (), strict=True) if column_name(typed)
    ]

    def repeats_header(cells: list[str]) -> bool:
        return len(cells[0]) < 2 * len(columns[0]) and list(map(column_name, cells)) == columns

    cells, rows, lines = read_cells(path, text, layout, 0), [], []
    for line, *own in zip(cells.index.tolist(), *(cells[name].tolist() for name in columns), strict=True):
        # A stray quote must never swallow the rows below it.
        if any("\n" in cell and (layout.separator in cell or len(own) == 1) for cell in own):
            raise InputError(
                f"{path}, line {line} is malformed: a quote runs on into the next rows. Check its quotes."
            )
        row, is_comment = dict(zip(columns, own, strict=True)), own[0].startswith("# ") and not any(own[1:])
        if any(own) and not is_comment and not repeats_header(own):
            rows.append(row)
            lines.append(line)
    return Table(path, columns, rows, lines)
