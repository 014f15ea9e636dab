"""CSV and its relatives: find the separator and the header, and cut the text into cells."""

import csv
import io
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import clevercsv
import pandas as pd

from encoders.errors import InputError
from encoders.io.names import column_name, unquote
from encoders.io.tables.roles import is_label_name, is_time_name
from encoders.io.tables.sheet import MAX_COLUMNS, MISSING, column_names, positional_names, require_few_columns
from encoders.messages import some

MAX_LINE_CHARACTERS = 1_000_000
SURVEYED_ROWS, SURVEYED_LINES, HEADER_SEARCH_LINES = 200, 20_000, 40
SEPARATORS = ("\t", ",", ";", "|")
SNIFFED_LINES, SNIFFED_CHARACTERS = 60, 1 << 15
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[%\u00b0/].*|-|[kmun\u00b5]?(s|sec|m|g|V|A|W|Hz|Pa|N|bar|rpm|ppm)|hPa|[CK]|deg.?C?"
)
# A number, a date or a time of day.
_FIGURE = re.compile(r"[-+\u2212]?[.,]?\d[\d\s.,:/+-]*([eET][-+]?\d[\d:.,+-]*)?\s*(Z|UTC|[AaPp][Mm])?")


class Layout(NamedTuple):
    """Says how the text of a table is cut into cells, and where its data starts."""

    separator: str
    quoting: Any
    names: list[str]
    header: list[str] | None
    """As typed."""
    first: int
    """The number of lines above the data."""
    stray: str = ""
    """A mark that ends rows and means nothing."""


class Column(NamedTuple):
    """This is a column that may also go by other names."""

    name: str
    pattern: str

    def is_called(self, name: str) -> bool:
        """Say whether a normalised name is one of them."""
        return name == self.name or bool(re.fullmatch(self.pattern, name))


Required = Sequence[str | Column]
Rows = dict[int, list[str]]
"""The cells of each row that has any, by its first line."""


def find_layout(path: Path, text: str, most_columns: int = MAX_COLUMNS) -> Layout:
    """Find the layout of a table whose columns are not known, from its start."""
    lines = text.split("\n", SURVEYED_LINES)[:SURVEYED_LINES]
    if stray := _stray_mark(lines[:SURVEYED_ROWS]):
        lines = [line.rstrip().rstrip(stray) for line in lines]
    separator = _separator(lines)
    quoting = _quoting_of_tabs(lines) if separator == "\t" else csv.QUOTE_MINIMAL
    rows = _rows(lines, separator, quoting)
    if not rows:
        raise InputError(f"{path} has no rows of data.")
    width = max(map(len, list(rows.values())[len(rows) // 2 :]))
    require_few_columns(path, width, most_columns)
    header, first = _find_header(rows)
    if header is not None and len(header) == width - 1:
        data = [cells for line, cells in rows.items() if line >= first]
        if len({cells[0] for cells in data}) == len(data) and any(cells[-1] for cells in data):
            header = ["", *header]  # R writes no name above its row names.
        elif width == 2 and separator == ",":
            separator, width = ";", 1  # One column, with decimal commas.
    require_few_columns(path, len(header or ()), most_columns)
    if header is None:
        return Layout(separator, quoting, list(positional_names(width)), None, first, stray)
    return Layout(
        separator, quoting, column_names(header + [""] * (width - len(header))), header, first, stray
    )


def layout_with(path: Path, text: str, required: Required) -> Layout:
    """Find the layout of a table whose header is the first line that has the `required` columns.

    If none has their own names, it is the widest that has other names for them.
    """
    lines, found = text.split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES], []
    for index, line in enumerate(lines):
        # Spaces also separate the words of a title, so they count only in the first line.
        for separator in (*SEPARATORS, *" " * (index == 0 and len(required) > 1)):
            header = _rows([line], separator, csv.QUOTE_MINIMAL).get(0, [])
            if has_columns(names := list(map(column_name, header)), required):
                is_exact = set(_own_names(required)) <= set(names)
                found.append(((not is_exact, 0 if is_exact else -len(header)), index, separator, header))
        if found and not found[-1][0][0]:
            break
    if not found:
        first = next((line for line in lines if line.strip()), "")
        raise missing_columns(path, required, first and f"the first line {first[:80]!r}")
    _, index, separator, header = min(found, key=lambda each: each[0])
    if twice := [name for name, count in Counter(map(column_name, header)).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column called {some(twice)}. Rename one.")
    # Most programs that write tabs do not escape quotes.
    quoting = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    return Layout(separator, quoting, column_names(header), header, index + 1)


def has_columns(names: Sequence[str], required: Required) -> bool:
    """Say whether the `required` columns are among these normalised names."""
    return all(
        each in names if isinstance(each, str) else any(map(each.is_called, names)) for each in required
    )


def _own_names(required: Required) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in required]


def missing_columns(path: Path, required: Required, found: str) -> InputError:
    """Make the complaint about a table that lacks the `required` columns."""
    wanted = " and ".join(map(repr, _own_names(required)))
    return InputError(f"{path} needs a header with the column {wanted}; it has {found or 'nothing'}.")


def read_cells(path: Path, text: str, layout: Layout, lines_before: int) -> pd.DataFrame:
    """Cut whole lines from anywhere in a file into cells of text."""
    header, above = layout.header, max(0, layout.first - lines_before)
    if layout.stray:
        text = re.sub(rf"(?m)[{layout.stray}]+[ \t]*$", "", text)
    cells = _parse(path, "".join(text.split("\n", above)[above:]), layout, lines_before + above)
    is_comment = cells[0].str.startswith("# ") & (len(layout.names) > 1)
    is_blank = (cells.iloc[:, 1:] == "").all(axis=1) & ((cells[0] == "") | is_comment)
    repeats_header = (cells.iloc[:, : len(header)] == header).all(axis=1) if header else False
    return cells[~(is_blank | repeats_header)].set_axis(layout.names, axis=1)


def _rows(lines: list[str], separator: str, quoting: Any, strict: bool = False) -> Rows:
    source = (f"{' '.join(line.split()) if separator == ' ' else line}\n" for line in lines)
    reader = csv.reader(source, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)
    rows, line = {}, 0
    callers_limit = csv.field_size_limit(1 << 30)  # A cell may hold a whole document.
    try:
        for cells in islice(reader, SURVEYED_ROWS):
            if any(cell.strip() for cell in cells):
                rows[line] = [unquote(cell.strip()) for cell in cells]
            line = reader.line_num
    finally:
        csv.field_size_limit(callers_limit)
    return rows


def _stray_mark(lines: list[str]) -> str:
    """Some loggers end each row of numbers with a mark that separates no cells."""
    rows = [line.rstrip() for line in lines[len(lines) // 3 :] if line.strip()]
    for mark in ";|,*\\":
        bare = [row.rstrip(mark) for row in rows]
        ends_numbers = any(
            row.endswith(mark) and re.search(r"\d,?$", own) for row, own in zip(rows, bare, strict=True)
        )
        # 1,5; is one column with decimal commas.
        is_cut = all(re.search(r"[\t .;|]|,.*,", own) for own in bare)
        if ends_numbers and is_cut and not any(mark in own for own in bare):
            return mark.replace("\\", "\\\\")
    return ""


def _quoting_of_tabs(lines: list[str]) -> Any:
    """Most programs that write tabs do not escape quotes. Those that do may quote a line break."""
    with suppress(csv.Error):
        rows = _rows(lines, "\t", csv.QUOTE_MINIMAL, strict=True).values()
        if len(set(map(len, rows))) == 1 and any("\n" in cell for cells in rows for cell in cells):
            return csv.QUOTE_MINIMAL
    return csv.QUOTE_NONE


def _separator(lines: list[str]) -> str:
    """Ask CleverCSV. It would cut prose at its spaces, so those count only between figures."""
    filled = [line for line in lines[:SNIFFED_LINES] if line.strip()]
    later = filled[len(filled) // 3 :]
    if all("\t" in line for line in later):  # Commas beside tabs are decimal, or within a list.
        return "\t"
    sample = "".join(f"{line}\n" for line in filled)[:SNIFFED_CHARACTERS]
    present = [each for each in SEPARATORS if each in sample]
    if len(present) > 1:
        dialect = clevercsv.Detector().detect(sample, delimiters=present)
        present = [dialect.delimiter] if dialect and dialect.delimiter else []
    for separator in present:
        is_cut = [len(cells) > 1 for cells in _rows(filled, separator, csv.QUOTE_MINIMAL).values()]
        # One column of prose has such marks too, but neither in its header nor in every row.
        if any(is_cut) and (is_cut[0] or statistics.mean(is_cut[len(is_cut) // 3 :]) > 0.75):
            return separator
    ends = [(cells[0], cells[-1]) for cells in map(str.split, later)]
    return " " if all(any(map(_is_figure, each)) for each in ends) and " " in later[-1].strip() else "\t"


def _is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell))


def _find_header(rows: Rows) -> tuple[list[str] | None, int]:
    """Its cells, and the line at which the data starts. Titles are narrower, and data has figures."""
    later = list(rows.values())[len(rows) // 2 :]
    figures = Counter(i for cells in later for i, cell in enumerate(cells) if _is_figure(cell))
    numeric = {index for index, count in figures.items() if 2 * count > len(later)}
    width = Counter(map(len, later)).most_common(1)[0][0]
    above: Rows = {}
    for line, cells in list(rows.items())[:HEADER_SEARCH_LINES]:
        named = cells[not cells[0] :]
        if len(named) > 1 and named == [str(number) for number in range(len(named))]:
            return [""] * (len(cells) - len(named)) + list(positional_names(len(named))), line + 1
        own = [_is_figure(cells[i]) for i in numeric if i < len(cells) and cells[i].casefold() not in MISSING]
        # Until a header has been seen, one word among figures makes one, as in 400,410,label.
        has_header = any(len(each) >= width - 1 and not any(map(_is_figure, each)) for each in above.values())
        is_data = own and (2 * sum(own) > len(own) if has_header else all(own))
        if is_data and len(cells) >= width - (width == 2) and not cells[0].endswith(":"):
            break
        above[line] = cells
    if not numeric:  # All is text, so the header is the first line that is as full as the data.
        full = max(sum(map(bool, cells)) for cells in later)
        line = next(n for n, cells in rows.items() if sum(map(bool, cells)) + (not cells[0]) >= full)
        others = [cells for cells in rows.values() if cells != rows[line]]
        is_data = width > 1 and any(
            sum(cells[i : i + 1] == [cell] for cells in others) > 1
            for i, cell in enumerate(rows[line])
            if cell
        )
        return (None, line) if is_data else (rows[line], line + 1)

    def likeness(line: int) -> tuple[int, bool, bool, int]:
        """Of lines that are equally full, a title stands above the names, and units below them."""
        cells, filled = above[line], [cell for cell in above[line] if cell]
        are_units = 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in filled) >= len(filled) or len(
            set(filled)
        ) < len(filled)
        has_role = any(
            is_time_name(name) or is_label_name(name)
            for name in map(column_name, filled)
            if name != "seconds"
        )
        return (
            len(filled) * (not any(cells[width:])),
            not (are_units or cells[0].endswith(":")),
            has_role,
            line,
        )

    best = max(above, key=likeness, default=None)
    if best is None or 2 * likeness(best)[0] < width - 1:
        return None, line
    return above[best], (line if line not in above else best + 1)


def _parse(path: Path, text: str, layout: Layout, first: int) -> pd.DataFrame:
    separator, width = layout.separator, len(layout.names)
    if 2 * separator + "\n" in (
        text := text + "\n"
    ):  # A spreadsheet may add empty cells beyond the header's.
        text = re.sub(rf"(?<![{separator}])[{separator}]{{2,}}\n", separator + "\n", text)
    try:
        cells = pd.read_csv(
            io.BytesIO(text.encode(errors="replace")),
            sep=r"\s+" if separator == " " else separator,
            # One to spare, because the parser would silently cut a first row that is too long.
            names=range(width + 1),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=layout.quoting,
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
    if layout.quoting == csv.QUOTE_NONE and '"' in text:
        cells = cells.map(unquote)
    return cells
