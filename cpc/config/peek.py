"""The kind of input that a table, text file or array holds."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from cpc.data.folders import suffix
from encoders.errors import InputError
from encoders.io.arrays import read_arrays
from encoders.io.tables.files import read_sheet
from encoders.io.tables.reading import Reading
from encoders.io.tables.roles import Roles
from encoders.io.tables.row_series import is_named_as_ucr
from encoders.io.text import read_text
from encoders.io.tokens import EVENT_NAMES, TEXT_NAMES, text_column
from encoders.kinds import ARRAY_SUFFIXES, AUDIO_SUFFIXES, IMAGE_SUFFIXES, TEXT_SUFFIXES, Kind

PEEKED_BYTES = 1 << 21


def kind_of_file(path: Path, reading: Reading) -> Kind:
    """Tell a file's kind from its start, or ask where that cannot be told."""
    if reading.text:
        return "tokens"
    if reading.layout or (is_named_as_ucr(path) and _starts_with_numbers(path, reading)):
        return "series"
    if suffix(path.name) in ARRAY_SUFFIXES:
        return _kind_of_arrays(path)
    if suffix(path.name) in TEXT_SUFFIXES:
        return _kind_of_text(path, reading)
    roles = Roles(read_sheet(path, reading.encoding, PEEKED_BYTES), reading.over({}))
    cells = roles.sheet.cells
    if any(suffix(str(cell)) in AUDIO_SUFFIXES | IMAGE_SUFFIXES for cell in cells.iloc[0]):
        return "audio"  # A manifest that lacks its header, which is what the user will be told.
    sample = {str(name): roles.sheet.text(str(name))[:200] for name in cells}
    has_prose = any(_is_prose(each, 2 if name in TEXT_NAMES else 4) for name, each in sample.items())
    measured = [roles.numbers.of(name) for name in set(roles.measured) - {*TEXT_NAMES, *EVENT_NAMES}]
    # Counts such as likes or a process id often stand beside text or events. Fractions rarely do.
    has_fractions = any((each[np.isfinite(each)] % 1).any() for each in measured)
    if has_prose and (not has_fractions or any(name in cells for name in TEXT_NAMES)):
        return "tokens"
    if has_fractions or (measured and not any(name in cells for name in EVENT_NAMES)):
        return "series"
    with suppress(InputError):
        return "tokens" if text_column(roles) else "series"
    return "series"


def _starts_with_numbers(path: Path, reading: Reading) -> bool:
    return bool(
        re.match(r"\s*[-+.\deE]+([\s,]+[-+\deE]*\.[-+\deE]+){4}", read_text(path, reading.encoding, 999))
    )


def _is_prose(cells: np.ndarray, least_words: int) -> bool:
    """A status such as "all ok" is not, because it repeats."""
    return bool(
        5 * len(set(cells)) > len(cells)
        and np.mean([len(re.findall(r"[^\W\d]\w+", each[:999])) for each in cells]) >= least_words
    )


def _kind_of_text(path: Path, reading: Reading) -> Kind:
    lines = [
        line for line in read_text(path, reading.encoding, PEEKED_BYTES).split("\n")[:200] if line.strip()
    ]
    later = " ".join(lines[len(lines) // 2 :])
    rows = [re.split(r"[\s,;]+", line.strip()) for line in lines[len(lines) // 2 :]]
    is_table = len(set(map(len, rows))) == 1 and all(
        any(re.fullmatch(r"-?\d+\.\d+", cell) for cell in row) for row in rows
    )
    if suffix(path.name) == ".txt" and is_table and len(rows) > 3:
        return "series"
    if suffix(path.name) != ".txt" or len(re.findall(r"[^\W\d]", later)) > 0.3 * len(later):
        return "tokens"
    if re.search(r"\d\.\d|(^|\s)-\d", later) or (";" in later and re.search(r"\d,\d", later)):
        return "series"
    widths = {len(re.findall(r"[^\s,;]+", line)) for line in lines[len(lines) // 2 :]}
    if len(widths) > 1 or re.search(r"[^\W\d]|\t\d+,\d+,", later):
        return "tokens"
    raise InputError(
        f"{path} holds whole numbers, which may be measurements or ids. Give --kind series or --kind tokens."
    )


def _kind_of_arrays(path: Path) -> Kind:
    values = max(read_arrays(path).values(), key=lambda each: each.size, default=None)
    if values is None or values.ndim > 3 or (values.ndim == 3 and values.dtype.kind == "u"):
        return "image"
    if values.dtype.kind in "US":
        return "tokens"
    if values.ndim == 3:
        short, long = sorted(values.shape[1:])
        if short <= 4 or long >= 4 * short:
            return "series"
        if long <= 2 * short:
            return "image"
    elif values.dtype.kind == "f":
        return "series"
    other = "image" if values.ndim == 3 else "tokens"
    raise InputError(
        f"{path} holds {values.dtype} {values.shape}, which may be either kind. Give --kind series or "
        f"--kind {other}."
    )
