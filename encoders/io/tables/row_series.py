"""Tables with a whole series in each row, such as the .tsv and .ts files of the UCR and UEA archives."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from encoders.errors import InputError
from encoders.io.names import as_label
from encoders.io.tables.delimited import find_layout, read_cells
from encoders.io.tables.files import read_sheet
from encoders.io.tables.numbers import Numbers
from encoders.io.tables.reading import Remembered
from encoders.io.tables.roles import is_id_name, is_label_name
from encoders.io.tables.sheet import Sheet, positional_names, with_rows
from encoders.io.text import read_text
from encoders.kinds import JSON_SUFFIXES, TABLE_SUFFIXES

LEAST_SAMPLES, MAX_SAMPLES, LEAST_SUSPECT_COLUMNS = 8, 50_000, 24


class Case(NamedTuple):
    """This is one series, or a part of one."""

    key: str
    values: np.ndarray
    """(time, channels)."""
    labels: dict[str, str]


def is_named_as_ucr(path: Path) -> bool:
    """Say whether a file is named as the UCR archive's are."""
    return bool(re.fullmatch(r".+_(TRAIN|TEST)\.(?i:tsv|txt|csv)", path.name))


def read_row_series(path: Path, reading: Remembered, known: Sequence[str]) -> list[Case] | None:
    """Read a table under --layout windows, or one of UCR's. Give None for any other."""
    is_asked = reading.layout == "windows" and "layout" not in reading.optional
    may_be = reading.layout == "windows" or (reading.layout is None and is_named_as_ucr(path))
    if not may_be or (len(known) > 1 and not is_asked):
        return None
    sheet, has_header = _read_wide(path, reading)
    names = [str(name) for name in sheet.cells]
    asked = {sheet.find(name) for name in (*reading.label_columns, *reading.id)}
    if has_header:
        labels = [name for name in names if name in asked or _describes(sheet, name)]
    else:
        ends = [name for name in (names[0], names[-1]) if _holds_classes(sheet, name)]
        is_ucr = is_named_as_ucr(path) and names[0] in ends
        # Where both ends are whole numbers, so may all samples be.
        labels = [n for n in names if n in asked] or (names[:1] if is_ucr else ends if len(ends) == 1 else [])
        if reading.layout is None and not is_ucr:
            return None
    samples = [name for name in names if name not in labels]
    if len(samples) < LEAST_SAMPLES or (has_header and reading.layout is None):
        if is_asked:
            raise InputError(
                f"With --layout windows, each row is a series, but {path} has only {len(samples)} columns of "
                f"samples. It needs {LEAST_SAMPLES}. For a row for each moment, leave out --layout."
            )
        return None
    values = _numbers(sheet, samples, reading.decimal)
    texts = {name if has_header or len(labels) > 1 else "label": sheet.labels(name) for name in labels}
    return [
        Case(f"{row:06}", values[row, :, None], {name: _whole(cells[row]) for name, cells in texts.items()})
        for row in range(len(values))
    ]


def rows_look_like_series(values: np.ndarray) -> bool:
    """Say whether a table (rows, columns) is much smoother along its rows than down its columns."""
    if values.shape[1] < LEAST_SUSPECT_COLUMNS or len(values) < LEAST_SAMPLES:
        return False
    down, along = (np.nan_to_num(np.abs(np.diff(values[:1000], axis=axis))).mean() for axis in (0, 1))
    return bool(2 * along < down)


def _read_wide(path: Path, reading: Remembered) -> tuple[Sheet, bool]:
    if path.suffix.lower() not in TABLE_SUFFIXES - JSON_SUFFIXES:
        sheet = read_sheet(path, reading.encoding)
    else:
        layout = find_layout(path, text := read_text(path, reading.encoding), MAX_SAMPLES)
        fractions = sum(bool(re.search(r"\d[.,]\d", cell)) for cell in layout.header or ())
        if reading.layout is None and 2 * fractions > len(layout.names):
            # UCR's files have no header. A cell that is no number must not make a row pass for one.
            layout = layout._replace(names=list(positional_names(len(layout.names))), header=None, first=0)
        sheet = with_rows(Sheet(str(path), read_cells(path, text, layout, 0), layout.separator))
    return sheet, "column_2" not in sheet.cells


def _describes(sheet: Sheet, name: str) -> bool:
    if is_label_name(name) or is_id_name(name) or name in ("unnamed:_0", "index"):
        return True
    # A name with a number is a moment's, which spares a look into thousands of columns.
    return not re.search(r"\d", name) and not Numbers(sheet, "point").fill(name)


def _holds_classes(sheet: Sheet, name: str) -> bool:
    texts = pd.unique(sheet.text(name))
    if not (numbers := Numbers(sheet, "point")).fill(name):
        return bool(set(texts) - {"", "NaN", "nan"})
    return not np.nan_to_num(numbers.of(name) % 1, nan=1).any() and len(texts) <= max(2, len(sheet.cells))


def _numbers(sheet: Sheet, names: list[str], decimal: str | None) -> np.ndarray:
    """As one long column, because reading takes a fixed time for each."""
    cells = sheet.cells[names]
    long = pd.DataFrame({"a sample": cells.to_numpy().ravel()}, index=cells.index.repeat(len(names)))
    if long["a sample"].dtype.kind not in "fiub":
        long = long.astype(str).fillna("")
    return Numbers(Sheet(sheet.name, long, sheet.separator), decimal).of("a sample").reshape(len(cells), -1)


def _whole(label: str) -> str:
    """The archive's older files write the class 1 as 1.0000000e+00."""
    return (
        str(int(float(label)))
        if re.fullmatch(r"-?\d\.\d+[eE][-+]\d\d", label) and not float(label) % 1
        else label
    )


def read_ts(path: Path, encoding: str | None) -> list[Case]:
    """Read the .ts format of sktime and aeon. Colons divide a row's channels, and its label comes last."""
    text = read_text(path, encoding)
    if not (start := re.search(r"(?im)^\s*@data\s*$", text)):
        raise InputError(f"{path} is no .ts file of series: it has no line @data.")
    settings = {
        key.lower(): value.lower()
        for key, value in re.findall(r"(?m)^\s*@(\w+)[ \t]+(\w+)", text[: start.start()])
    }
    if settings.get("timestamps") == "true":
        raise InputError(
            f"{path} has a time for each value. Save it as a table with columns for id and time."
        )
    has_label, cases = "true" in (settings.get("classlabel"), settings.get("targetlabel")), list[Case]()
    for number, line in enumerate(text[start.end() :].split("\n"), text.count("\n", 0, start.end()) + 1):
        if not line.strip() or line.startswith(("#", "%")):
            continue
        fields = line.split(":")
        labels = {"label": as_label(fields.pop().strip())} if has_label else {}
        try:
            channels = [map(float, field.replace("?", "nan").split(",")) for field in fields]
            values = np.array(list(zip_longest(*channels, fillvalue=np.nan)))
        except ValueError as error:
            raise InputError(f"{path}, line {number} holds what is no number ({error}). Mend it.") from None
        if not fields or len(fields) != (cases[0].values.shape[1] if cases else len(fields)):
            raise InputError(
                f"{path}, line {number} lacks its label or a channel, or has one too many. Mend it."
            )
        cases.append(Case(f"{len(cases):06}", values, labels))
    if not cases:
        raise InputError(f"{path} has no rows of data.")
    return cases
