"""Read manifests and other tables with known columns. Every cell stays as it was typed."""

import csv
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from encoders.errors import InputError
from encoders.io.text import column_name, read_text, unquote
from encoders.kinds import JSON_SUFFIXES, TABLE_SUFFIXES
from encoders.messages import some

HEADER_SEARCH_LINES = 30


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]
    """Where each row stands in the file, for messages."""

    def seconds(self, row: int, column: str) -> float | None:
        """A time, with a decimal point or comma; None for an empty cell."""
        typed = self.rows[row].get(column, "")
        if typed.casefold() in ("", "na", "n/a", "#n/a", "nan", "null", "none"):
            return None
        return parse_seconds(typed, f"{self.where(row)}: {column}")

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"


def parse_seconds(typed: str, where: str) -> float:
    try:
        value = float(typed.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InputError(f"{where} is {typed!r}, but must be a number of seconds, 0 or more.")
    return value


def read_table(path: Path, required: Sequence[str], text: str | None = None) -> Table:
    """A CSV, TSV or JSON Lines table. Its header is the first line that has the `required` columns."""
    text = read_text(path) if text is None else text
    reader = _read_json_lines if path.suffix.lower() in JSON_SUFFIXES else _read_delimited
    return reader(path, text.split("\n"), required)


def is_manifest(path: Path) -> bool:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return False
    try:
        lines = read_text(path, 1 << 16).split("\n")[:HEADER_SEARCH_LINES]
        if path.suffix.lower() in JSON_SUFFIXES:
            return bool(_read_json_lines(path, lines[:-1] or lines, ["path"]))
        return bool(_find_header(path, lines, ["path"]))
    except InputError:
        return False


def _missing_columns(path: Path, required: Sequence[str], found: str) -> InputError:
    wanted = " and ".join(repr(name) for name in required)
    return InputError(f"{path} needs a header with the column {wanted}; it has {found or 'nothing'}.")


def _read_json_lines(path: Path, lines: list[str], required: Sequence[str]) -> Table:
    rows, numbers = [], []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(
                line,
                parse_int=str,
                parse_float=str,
                parse_constant={"Infinity": "inf", "-Infinity": "-inf"}.get,
            )
            rows.append({column_name(key): _json_cell(value) for key, value in record.items()})
        except (ValueError, AttributeError):
            raise InputError(f"{path}, line {number} is not one JSON object: {line[:60]!r}.") from None
        numbers.append(number)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if not set(required) <= set(columns):
        raise _missing_columns(path, required, some(columns))
    return Table(path, columns, [dict.fromkeys(columns, "") | row for row in rows], numbers)


def _json_cell(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _read_delimited(path: Path, lines: list[str], required: Sequence[str]) -> Table:
    skipped, separator, header = _find_header(path, lines, required)
    columns = [name for name in header if name]
    if len(set(columns)) < len(columns):
        twice = {name for name in columns if columns.count(name) > 1}
        raise InputError(f"{path} has more than one column called {some(sorted(twice))}. Rename one.")
    rows, numbers = [], []
    for number, cells in _records(path, lines, skipped + 1, separator):
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {number} has more cells than the header's {len(header)}. "
                f"Quote the cells that hold {separator!r}, or name every column."
            )
        row = dict.fromkeys(columns, "") | {
            name: cell for name, cell in zip(header, cells, strict=False) if name
        }
        repeats_header = all(column_name(row[name]) == name for name in required)
        is_comment = any(cells[:1]) and cells[0].startswith("# ") and not any(cells[1:])
        if any(row.values()) and not repeats_header and not is_comment:
            rows.append(row)
            numbers.append(number)
    return Table(path, columns, rows, numbers)


def _records(path: Path, lines: list[str], first: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's line number and cells. A stray quote must never swallow the rows below it."""
    # Most programs that write tabs do not escape quotes, so there they count only around a whole cell.
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    body = (line + "\n" for line in lines[first:])
    reader = csv.reader(body, delimiter=separator, quoting=quoting, skipinitialspace=True)
    number = first + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any("\n" in cell and (separator in cell or len(cells) == 1) for cell in cells):
                raise csv.Error("a quote runs on into the next rows")
            yield number, [unquote(cell) for cell in cells] if separator == "\t" else cells
            number = first + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number} is malformed; check its quotes ({error}).") from None


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:HEADER_SEARCH_LINES]):
        for separator in "\t,;| ":
            typed = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            header = [column_name(name) for name in typed]
            # Spaces also separate the words of a title, so they count only in the first line.
            if set(required) <= set(header) and (separator != " " or (index == 0 and len(required) > 1)):
                return index, separator, header
    first = next((line for line in lines if line.strip()), "")
    raise _missing_columns(path, required, first and f"the first line {first[:80]!r}")
