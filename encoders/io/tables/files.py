"""Tables in CSV, TSV, JSON Lines and Parquet files: whole, or part by part."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from encoders.errors import InputError
from encoders.io.arrays import array_shapes, read_arrays
from encoders.io.tables.delimited import MAX_LINE_CHARACTERS, find_layout, read_cells
from encoders.io.tables.sheet import Sheet, as_sheet, require_few_columns, with_rows
from encoders.io.text import file_size, read_text, require_short_lines, text_blocks
from encoders.kinds import ARRAY_SUFFIXES, JSON_SUFFIXES, PARQUET_SUFFIXES, split_in

PART_BYTES = 1 << 23
MOST_LINES_IN_A_CELL = 1000


def read_sheet(path: Path, encoding: str | None = None, most_bytes: int | None = None) -> Sheet:
    """Read a table of any format into memory. With `most_bytes`, only its start is read."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        parts = _parquet_parts(path)
        return _joined(path, [next(parts)] if most_bytes else parts)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return as_sheet(pd.DataFrame(read_arrays(path)), str(path))
    text = read_text(path, encoding, most_bytes)
    require_short_lines(path, text, MAX_LINE_CHARACTERS)
    if most_bytes and file_size(path) > most_bytes:
        text = text[: _end_of_row(text, len(text))]
    return _joined(path, _text_parts(path, [(0, text)]))


def holds_arrays(path: Path) -> bool:
    """Say whether a file holds arrays, and not a table.

    A .npz file of named columns is a table, unless they are the usual x and y, or splits.
    """
    if path.suffix.lower() != ".npz":
        return path.suffix.lower() in ARRAY_SUFFIXES
    shapes = array_shapes(path)
    names = {name.lower() for name in shapes}
    is_usual = names == {"x", "y"} or any(map(split_in, names))
    return (
        is_usual
        or len(shapes) < 2
        or len(set(shapes.values())) > 1
        or any(len(each) != 1 for each in shapes.values())
        or "arr_0" in shapes
    )


class TableFile:
    """Reads a table of any size, in bounded memory."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self._encoding = encoding
        self._path, self._is_parquet = path, path.suffix.lower() in PARQUET_SUFFIXES
        share = PART_BYTES / max(1, self._size())
        self._is_whole = share >= 1 or path.suffix.lower() in ARRAY_SUFFIXES
        self.survey = read_sheet(path, encoding) if self._is_whole else _joined(path, self._starts(share))
        """All rows, or else stretches from all over the file."""

    def parts(self) -> Iterator[Sheet]:
        """Yield the table in parts of bounded size, each with the columns of the survey."""
        if self._is_whole:
            yield self.survey
            return
        for part in self._starts(1):
            if len(part.cells):
                yield replace(
                    part, cells=part.cells.reindex(columns=self.survey.cells.columns, fill_value="")
                )

    def _size(self) -> int:
        if not self._is_parquet:
            return file_size(self._path)
        with open_parquet(self._path) as file:
            return int(8 * file.metadata.num_rows * file.metadata.num_columns)

    def _starts(self, share: float) -> Iterator[Sheet]:
        """That share of each part."""
        if self._is_parquet:
            return _parquet_parts(self._path, share)
        blocks = _whole_rows(self._path, self._encoding)
        if share < 1:
            # The first must reach well past the header.
            blocks = (
                (before, text[: _end_of_row(text, int(len(text) * max(share, (not before) / 8)))])
                for before, text in blocks
            )
        return _text_parts(self._path, blocks)


def _joined(path: Path, parts: Iterable[Sheet]) -> Sheet:
    sheets = list(parts)
    cells, separator = pd.concat([sheet.cells for sheet in sheets]), sheets[0].separator
    if path.suffix.lower() in JSON_SUFFIXES:
        cells = cells.fillna("")
    unnamed = [name for name in cells if separator and str(name).startswith(("unnamed:", "column_"))]
    unused = [name for name in unnamed if (cells[name] == "").all()]
    return with_rows(Sheet(str(path), cells.drop(columns=unused), separator))


def _whole_rows(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """Blocks of text, each with the number of lines before it."""
    rest, before = "", 0
    for block in text_blocks(path, encoding, PART_BYTES):
        require_short_lines(path, rest := rest + block, MAX_LINE_CHARACTERS, before)
        if 2 * len(rest) >= PART_BYTES and (end := _end_of_row(rest, len(rest))):
            yield before, rest[:end]
            rest, before = rest[end:], before + rest.count("\n", 0, end)
    yield before, rest


def _end_of_row(text: str, limit: int) -> int:
    """Just past the last line end before `limit` that is not within quotes."""
    last = end = text.rfind("\n", 0, limit)
    quotes = text.count('"', 0, end + 1)
    for _ in range(MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0 and end >= 0:
            return end + 1
        earlier = text.rfind("\n", 0, max(0, end))
        end, quotes = earlier, quotes - text.count('"', earlier + 1, max(0, end))
    return last + 1  # The quote was a stray one, as in 5" for inches.


def _text_parts(path: Path, blocks: Iterable[tuple[int, str]]) -> Iterator[Sheet]:
    layout = None
    for before, text in blocks:
        if path.suffix.lower() not in JSON_SUFFIXES:
            layout = layout or find_layout(path, text)
            yield Sheet(str(path), read_cells(path, text, layout, before), layout.separator)
        elif text.strip() or not before:
            yield as_sheet(_read_json_lines(path, text, before), str(path), before)


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """Open a Parquet file, and name it in any error of reading."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            require_few_columns(path, len(file.schema_arrow))
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}).") from None


def _parquet_parts(path: Path, share: float = 1) -> Iterator[Sheet]:
    with open_parquet(path) as file:
        if not file.metadata.num_rows:
            raise InputError(f"{path} has no rows of data.")
        before, indexes = 0, (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        # pandas stores an even index as its start and step alone, and restores it only for the whole table.
        ranges = [each for each in indexes if isinstance(each, dict) and each.get("name")]
        for batch in file.iter_batches(max(1, PART_BYTES // (8 * len(file.schema_arrow)))):
            frame = batch[: math.ceil(share * len(batch))].to_pandas()
            for each in ranges:
                frame.index = (pd.RangeIndex(len(frame), name=each["name"]) + before) * each["step"] + each[
                    "start"
                ]
            yield as_sheet(frame, str(path), before)
            before += len(batch)


def json_rows(path: Path, text: str, lines_before: int = 0) -> dict[int, dict[str, Any]]:
    """Parse JSON Lines into objects by their line. Numbers stay as they were typed."""
    rows, infinities = {}, {"Infinity": "inf", "-Infinity": "-inf"}
    for number, line in enumerate(text.split("\n"), lines_before + 1):
        try:
            if line.strip():
                rows[number] = dict(
                    json.loads(line, parse_int=str, parse_float=str, parse_constant=infinities.get).items()
                )
        except (ValueError, AttributeError):
            raise InputError(f"{path}, line {number} is not one JSON object: {line[:60]!r}.") from None
    return rows


def _read_json_lines(path: Path, text: str, lines_before: int) -> pd.DataFrame:
    rows = list(json_rows(path, text, lines_before).values())
    require_few_columns(path, len({name for row in rows for name in row}))
    return pd.DataFrame(rows, dtype=object)
