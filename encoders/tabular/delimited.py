"""Text with unknown columns: find its separator and header, and cut it into cells."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from encoders.errors import InputError
from encoders.tabular.sheet import MISSING, column_names, positional_names, require_few_columns
from encoders.text import unquote

MAX_LINE_CHARACTERS = 1_000_000
SURVEYED_LINES, HEADER_SEARCH_LINES = 200, 40
# A comma comes late, because in a file with any other separator it is a decimal comma.
SEPARATORS = ("\t", ";", "|", ",", " ")
# A number, a date or a time of day.
_FIGURE = re.compile(r"[-+\u2212]?[.,]?\d[\d\s.,:/+-]*([eET][-+]?\d[\d:.,+-]*)?\s*(Z|UTC|[AaPp][Mm])?")


class Layout(NamedTuple):
    separator: str
    names: list[str]
    header: list[str] | None
    """As typed."""
    first: int
    """The number of lines above the data."""


def find_layout(path: Path, text: str) -> Layout:
    lines = text.split("\n", SURVEYED_LINES)[:SURVEYED_LINES]
    separator, rows = _split(lines)
    if not rows:
        raise InputError(f"{path} has no rows of data.")
    width = max(map(len, list(rows.values())[len(rows) // 2 :]))
    require_few_columns(path, width)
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
        else column_names(str(path), header + [""] * (width - len(header)))
    )
    return Layout(separator, names, header, first)


def read_cells(path: Path, text: str, layout: Layout, lines_before: int) -> pd.DataFrame:
    """Of whole lines from anywhere in the file."""
    header, above = layout.header, max(0, layout.first - lines_before)
    text = "".join(text.split("\n", above)[above:])
    cells = _parse(path, text, layout.separator, len(layout.names), lines_before + above)
    is_blank = (cells.iloc[:, 1:] == "").all(axis=1) & ((cells[0] == "") | cells[0].str.startswith("# "))
    repeats_header = (cells.iloc[:, : len(header)] == header).all(axis=1) if header else False
    return cells[~(is_blank | repeats_header)].set_axis(layout.names, axis=1)


def _quoting(separator: str) -> Any:
    # Most programs that write tabs do not escape quotes, so there they count only around a whole cell.
    return csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL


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
                rows[line] = [unquote(cell.strip()) for cell in cells]
            line = reader.line_num
        later = list(rows.values())[len(rows) // 3 :]
        width, count = max(Counter(map(len, later)).items(), key=lambda pair: pair[1], default=(0, 0))
        if separator == " " and not all(
            _FIGURE.fullmatch(cells[-1]) or _FIGURE.fullmatch(cells[0]) for cells in later
        ):
            break
        if width > 1 and count >= 0.6 * len(later):
            return separator, rows
    return "\t", {number: [unquote(line.strip())] for number, line in enumerate(lines) if line.strip()}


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
            io.BytesIO(text.encode(errors="replace") + b"\n"),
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
        cells = cells.map(unquote)
    return cells
