"""Sequences of words, characters or symbols, from text files and tables."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from encoders.errors import InputError
from encoders.io.series import rows_by_id
from encoders.io.tables.files import read_sheet
from encoders.io.tables.reading import Remembered
from encoders.io.tables.roles import Roles, is_id_name, is_label_name
from encoders.io.text import read_text, require_short_lines
from encoders.kinds import TEXT_SUFFIXES
from encoders.messages import some

MAX_LINE_CHARACTERS = 20_000_000
TEXT_NAMES = (
    "text",
    "tokens",
    "sentence",
    "question",
    "review",
    "message",
    "document",
    "events",
    "units",
    "sequence",
)
EVENT_NAMES = ("event", "event_id", "eventid", "event_type", "token", "symbol", "code", "template", "action")
# Marks are part of a word, though not of \w. Han and kana have no spaces, so each is a token.
_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_HAN_AND_KANA}]|(?:[^\W{_HAN_AND_KANA}]|[\u0300-\u036f\u0900-\u0dff])+|\S")
_SYMBOL = re.compile(r"[^\s,;\[\]\"']+")
_SENTENCE_END = re.compile(r"(?<=[.!?])[\"')\u201d\u2019]*\s+|(?<=[\u3002\uff01\uff1f])|\n\s*\n")


@dataclass(frozen=True)
class Document:
    """Holds one text or sequence of symbols, with its labels."""

    content: str | Sequence[str]
    """Text, or symbols that are already apart."""
    key: str = ""
    """Its id within its file."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """One value, or one for each symbol."""


def tokenise(content: str | Sequence[str], unit: str) -> Sequence[str]:
    """Split text into words, characters or symbols. A sequence that is already split stays so."""
    if not isinstance(content, str):
        return content
    text = unicodedata.normalize("NFC", content)
    if unit == "characters":
        return text
    return (
        _SYMBOL.findall(text) if unit == "symbols" else _WORD.findall(text.casefold().replace("\u2019", "'"))
    )


def sentences(text: str) -> list[str]:
    """Split text at the ends of sentences and at blank lines."""
    return [each for each in _SENTENCE_END.split(text) if each.strip()]


def looks_like_symbols(content: str | Sequence[str]) -> bool:
    """Say whether content is made of symbols, and not of words.

    Numbers and ids such as E17 have digits, and few words do. A name before a row of units is skipped.
    """
    if not isinstance(content, str):
        return True
    sample = _SYMBOL.findall(re.sub(r"(?m)^[^\t\n]+\t(?=\d+,)", "", content[:10_000]))
    return bool(sample) and sum(bool(re.search(r"\d", each)) for each in sample) >= 0.9 * len(sample)


def read_documents(
    path: Path, reading: Remembered, unit: str | None, group: str | None = None
) -> list[Document]:
    """Read the documents in a text file or a table."""
    if path.suffix.lower() not in TEXT_SUFFIXES or (reading.text and "text" not in reading.optional):
        return list(table_documents(Roles(read_sheet(path, reading.encoding), reading, group=group)))
    text = read_text(path, reading.encoding).strip()
    require_short_lines(path, text, MAX_LINE_CHARACTERS)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    named = [
        re.fullmatch(r"(\S{1,200})\t([^\t]*[ ,][^\t]*|\d+)", line)
        or re.fullmatch(r"([^\t]+)\t([\d,]+)", line)
        for line in lines
    ]
    if len(lines) > 1 and all(named) and len({match[1] for match in named if match}) < len(lines):
        return list(
            table_documents(Roles(read_sheet(path, reading.encoding), reading, group=group))
        )  # Labels, then texts.
    if unit != "symbols" and (unit is not None or not looks_like_symbols(text)):
        return [Document(text)]
    if all(named):  # As cpc units writes them.
        return [Document(_SYMBOL.findall(match[2]), match[1]) for match in named if match]
    rows = [_SYMBOL.findall(line) for line in lines]
    if max(map(len, rows)) == 1:
        return [Document([symbol for row in rows for symbol in row])]
    return [Document(row) for row in rows]


def text_column(roles: Roles) -> str:
    """Find the column that holds a table's text or events."""
    sheet = roles.sheet
    named = roles.asked("text") or [name for name in (*TEXT_NAMES, *EVENT_NAMES) if name in sheet.cells]
    if named:
        return named[0]
    others = [
        str(n) for n in sheet.cells if n not in (*roles.time, *roles.indexes) and not is_label_name(str(n))
    ]
    others = [name for name in others if not is_id_name(name)]
    wordy = [name for name in others if _symbols_per_cell(sheet.text(name)) >= 2]
    if len(wordy or others) != 1:
        raise InputError(
            f"Choose the column of text in {sheet.name} with --text: it has {some(sheet.cells, 20)}."
        )
    return (wordy or others)[0]


def _symbols_per_cell(cells: np.ndarray) -> float:
    return float(np.mean([len(_SYMBOL.findall(cell[:1000])) for cell in cells[:200]]))


def table_documents(roles: Roles) -> Iterator[Document]:
    """Yield a table's documents.

    A row is a document, or one event of a log. Rows stay in the file's order.
    """
    sheet, name = roles.sheet, text_column(roles)
    roles = Roles(sheet, roles.reading, (name,), roles.group)
    cells = sheet.text(name)
    others = {
        str(n): sheet.labels(str(n)) for n in sheet.cells if n not in (name, *roles.time, *roles.indexes)
    }
    is_log = name in EVENT_NAMES or (name not in TEXT_NAMES and _symbols_per_cell(cells) <= 1)
    is_log = is_log and (_symbols_per_cell(cells) <= 1 or 2 * len(pd.unique(cells)) < len(cells))
    if not is_log and not roles.asked("id"):
        for row, cell in enumerate(cells):
            yield Document(cell, columns={column: values[row : row + 1] for column, values in others.items()})
        return
    for key, rows in rows_by_id(sheet, roles.ids).items():
        if len(rows := rows[cells[rows] != ""]):
            columns = {column: values[rows if is_log else rows[:1]] for column, values in others.items()}
            yield Document(cells[rows].tolist() if is_log else "\n\n".join(cells[rows]), key, columns)
