"""A table with unknown columns: find its separator and header, and leave its cells as typed."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from encoders.arrays import as_text
from encoders.errors import InputError, flag
from encoders.kinds import JSON_SUFFIXES, PARQUET_SUFFIXES
from encoders.messages import some
from encoders.text import column_name, read_text, require_short_lines

MAX_COLUMNS, MAX_LINE_CHARACTERS = 1024, 1_000_000
SURVEYED_LINES, HEADER_SEARCH_LINES = 200, 40
# A comma comes late, because in a file with any other separator it is a decimal comma.
SEPARATORS = ("\t", ";", "|", ",", " ")
# A number, a date or a time of day.
_FIGURE = re.compile(r"[-+\u2212]?[.,]?\d[\d\s.,:/+-]*([eET][-+]?\d[\d:.,+-]*)?\s*(Z|UTC|[AaPp][Mm])?")
MISSING = frozenset(
    {"", "-", "--", "?", ".", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "\\n"}
    | {
        "none",
        "nil",
        "missing",
        "#div/0!",
        "#value!",
        "#num!",
        "inf",
        "+inf",
        "-inf",
        "infinity",
        "-infinity",
    }
)


@dataclass(frozen=True)
class Sheet:
    name: str
    cells: pd.DataFrame
    """Text, or a typed file's own numbers and dates. The index counts lines, for messages."""
    separator: str = ""

    def where(self, row: int) -> str:
        return f"{self.name}, {'line' if self.separator else 'row'} {self.cells.index[row]}"

    def is_typed(self, column: str) -> bool:
        return self.cells[column].dtype.kind in "fiubMm"

    def text(self, column: str) -> np.ndarray:
        codes, values = pd.factorize(self.cells[column])
        return np.array([*map(as_text, values), ""], object)[codes]

    def find(self, typed: str) -> str | None:
        wanted = column_name(typed)
        alike = (name for name in self.cells if str(name).replace("_", "") == wanted.replace("_", ""))
        return wanted if wanted in self.cells else next(map(str, alike), None)

    def require(self, typed: str, field: str) -> str:
        if (found := self.find(typed)) is None:
            raise InputError(
                f"{flag(field)} {typed}: {self.name} has only the columns {some(self.cells, 20)}."
            )
        return found


def positional_names(count: int) -> tuple[str, ...]:
    return tuple(f"column_{number}" for number in range(1, count + 1))


def read_sheet(path: Path, most_bytes: int | None = None) -> Sheet:
    """`most_bytes` is for a look at the start of a text file."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return as_sheet(_read_parquet(path), str(path))
    text = read_text(path, most_bytes)
    require_short_lines(path, text, MAX_LINE_CHARACTERS)
    if most_bytes and path.stat().st_size > most_bytes:
        text = text.rpartition("\n")[0]
    if path.suffix.lower() in JSON_SUFFIXES:
        return as_sheet(_read_json_lines(path, text), str(path))
    return _read_delimited(path, text)


def as_sheet(frame: pd.DataFrame, name: str) -> Sheet:
    if any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
        frame = frame.reset_index(allow_duplicates=True)
    is_unnamed = list(frame.columns) == list(range(frame.shape[1]))
    names = positional_names(frame.shape[1]) if is_unnamed else _names(name, map(str, frame.columns))
    frame = frame.set_axis(list(names), axis=1).set_axis(range(1, len(frame) + 1))
    for column in (column for column in names if frame[column].dtype.kind not in "fiubMm"):
        frame[column] = frame[column].astype(object).map(_cell)
    return _checked(Sheet(name, frame))


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return " ".join(re.sub(r"[\s,;]+", "_", as_text(each)) for each in value)
    return "" if pd.isna(value) else as_text(value).strip()


def _checked(sheet: Sheet) -> Sheet:
    if sheet.cells.empty:
        raise InputError(f"{sheet.name} has no rows of data.")
    return sheet


def _require_few_columns(name: object, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{name} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Give each moment a row, and "
            f"each "
            "signal a column."
        )


def _names(source: str, header: Iterable[str]) -> list[str]:
    names = [column_name(name) or f"unnamed:_{index}" for index, name in enumerate(header)]
    _require_few_columns(source, len(names))
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has more than one column called {some(twice)}. Rename one.")
    return names


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            _require_few_columns(path, len(file.schema_arrow))
            frame: pd.DataFrame = file.read().to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}).") from None
    return frame


def _read_json_lines(path: Path, text: str) -> pd.DataFrame:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            rows += [dict(json.loads(line, parse_int=str, parse_float=str).items())] if line.strip() else []
        except (ValueError, AttributeError):
            raise InputError(f"{path}, line {number} is not one JSON object: {line[:60]!r}.") from None
    _require_few_columns(path, len({name for row in rows for name in row}))
    return pd.DataFrame(rows, dtype=object)


def _read_delimited(path: Path, text: str) -> Sheet:
    lines = text.split("\n", SURVEYED_LINES)[:SURVEYED_LINES]
    separator, rows = _split(lines)
    if not rows:
        raise InputError(f"{path} has no rows of data.")
    width = max(map(len, list(rows.values())[len(rows) // 2 :]))
    _require_few_columns(path, width)
    header, first = _find_header(rows)
    if header is not None and len(header) == width - 1:
        firsts = [cells[0] for line, cells in rows.items() if line >= first]
        if len(set(firsts)) == len(firsts) and any(
            cells[-1] for line, cells in rows.items() if line >= first
        ):
            header = ["", *header]  # R writes no name above its row names.
        elif width == 2 and separator == ",":
            separator, width = ";", 1  # One column, with decimal commas.
    names = (
        list(positional_names(width))
        if header is None
        else _names(str(path), header + [""] * (width - len(header)))
    )
    cells = _parse(path, text, separator, len(names), first)
    is_blank = (cells.iloc[:, 1:] == "").all(axis=1) & ((cells[0] == "") | cells[0].str.startswith("# "))
    repeats_header = (cells.iloc[:, : len(header)] == header).all(axis=1) if header else False
    cells = cells[~(is_blank | repeats_header)].set_axis(names, axis=1)
    unused = [
        name for name in names if name.startswith(("unnamed:", "column_")) and (cells[name] == "").all()
    ]
    return _checked(Sheet(str(path), cells.drop(columns=unused), separator))


def _quoting(separator: str) -> Any:
    # Most programs that write tabs do not escape quotes, so there they count only around a whole cell.
    return csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _split(lines: list[str]) -> tuple[str, dict[int, list[str]]]:
    """The first separator that gives most lines as many cells, and the cells of each line that has any."""
    csv.field_size_limit(max(csv.field_size_limit(), SURVEYED_LINES * MAX_LINE_CHARACTERS))
    for separator in SEPARATORS:
        source = (" ".join(line.split()) if separator == " " else line for line in lines)
        reader, rows, line = (
            csv.reader(source, delimiter=separator, quoting=_quoting(separator), skipinitialspace=True),
            {},
            0,
        )
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows[line] = [_unquote(cell.strip()) for cell in cells]
            line = reader.line_num
        later = list(rows.values())[len(rows) // 3 :]
        width, count = max(Counter(map(len, later)).items(), key=lambda pair: pair[1], default=(0, 0))
        if separator == " " and not all(
            _FIGURE.fullmatch(cells[-1]) or _FIGURE.fullmatch(cells[0]) for cells in later
        ):
            break
        if width > 1 and count >= 0.6 * len(later):
            return separator, rows
    return "\t", {number: [_unquote(line.strip())] for number, line in enumerate(lines) if line.strip()}


def _find_header(rows: dict[int, list[str]]) -> tuple[list[str] | None, int]:
    """Its cells, and the line at which the data starts. Titles are narrower, and data has figures."""
    later = list(rows.values())[len(rows) // 2 :]
    figures = Counter(i for cells in later for i, cell in enumerate(cells) if _FIGURE.fullmatch(cell))
    numeric = {index for index, count in figures.items() if 2 * count > len(later)}
    width = Counter(map(len, later)).most_common(1)[0][0]
    above: dict[int, list[str]] = {}
    for line, cells in list(rows.items())[:HEADER_SEARCH_LINES]:
        named = cells[not cells[0] :]
        if len(named) > 1 and named == [str(number) for number in range(len(named))]:
            return [""] * (len(cells) - len(named)) + list(positional_names(len(named))), line + 1
        own = [cells[i] for i in numeric if i < len(cells) and cells[i].casefold() not in MISSING]
        is_data = (
            len(cells) >= width - (width == 2)
            and own
            and 2 * sum(map(bool, map(_FIGURE.fullmatch, own))) > len(own)
        )
        if is_data and not cells[0].endswith(":"):
            break
        above[line] = cells
    if not numeric:  # All is text, so the header is the first line that is as full as the data.
        full = max(sum(map(bool, cells)) for cells in later)
        line = next(n for n, cells in rows.items() if sum(map(bool, cells)) + (not cells[0]) >= full)
        return rows[line], line + 1

    def fullness(line: int) -> tuple[int, bool, bool]:
        cells = above[line]
        # Of two full lines, the upper has names and the lower units, unless a gap or a colon sets it apart.
        adjoins = all(number in rows for number in range(line, max(above)))
        return (
            sum(map(bool, cells)) * (len(cells) <= width or not any(cells[width:])),
            not cells[0].endswith(":"),
            adjoins,
        )

    best = max(above if width > 2 else reversed(above), key=fullness, default=None)
    if best is None or 2 * fullness(best)[0] < width - 1:
        return None, line
    return above[best], (line if line not in above else best + 1)


def _parse(path: Path, text: str, separator: str, width: int, first: int) -> pd.DataFrame:
    try:
        cells = pd.read_csv(
            io.StringIO("".join(text.split("\n", first)[first:]) + "\n"),
            sep=r"\s+" if separator == " " else separator,
            # One to spare, because the parser would silently cut a first row that is too long.
            names=range(width + 1),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=_quoting(separator),
        )
    except pd.errors.ParserError as error:
        found = re.search(r"line (\d+)|row (\d+)", str(error))
        where = f", line {first + int(found[1] or int(found[2]) + 1)}" if found else ""
        raise InputError(
            f"{path}{where} has too many cells, or a quote that is not closed. Check its quotes."
        ) from None
    cells = cells.fillna("").apply(lambda column: column.str.strip()).set_axis(cells.index + first + 1)
    if len(crowded := cells.index[cells.pop(width) != ""]):
        raise InputError(
            f"{path}, line {crowded[0]} has more cells than the table's {width}. Quote those that hold "
            f"{separator!r}."
        )
    if separator == "\t" and '"' in text:
        cells = cells.map(_unquote)
    return cells
