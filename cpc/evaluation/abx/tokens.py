"""The spoken triphones that ABX compares, from an .item file or from alignments."""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cpc.data.alignments import Alignment
from cpc.data.tables import parse_seconds
from cpc.data.utterances import UtteranceIndex
from encoders.errors import InputError
from encoders.io.text import read_text
from encoders.messages import counted, some

log = logging.getLogger(__name__)

SILENCES = frozenset({"", "sil", "sp", "spn", "nsn", "pau", "epi", "h#", "<sil>", "<eps>"})
# Segments further apart than this have an unlabelled pause between them.
LONGEST_GAP_SECONDS = 0.015
ITEM_FIELDS = "file onset offset phone previous next speaker"


class Token(NamedTuple):
    """Holds one spoken triphone, with its times in seconds."""

    path: Path
    start: float
    end: float
    phone: str
    context: tuple[str, str]
    speaker: str


def read_item_file(path: Path, files: Sequence[Path], encoding: str | None = None) -> list[Token]:
    """Read the tokens of an .item file that lie in these audio files."""
    find, tokens, absent, begun = cache(UtteranceIndex(files).find), [], dict[str, None](), False
    for number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        fields = _split(line)
        is_row = len(fields) > 2 and re.fullmatch(r"[\d.,eE+-]+", fields[1]) and re.search(r"\d", fields[1])
        # The header, and whatever stands above it.
        if not fields or (not is_row and (not begun or line.lstrip().startswith("#"))):
            continue
        where, begun = f"{path}, line {number}", True
        if len(fields) != len(ITEM_FIELDS.split()):
            raise InputError(f"{where} should read `{ITEM_FIELDS}`, but is {line[:80]!r}.")
        name, onset, offset, phone, before, after, speaker = fields
        start, end = parse_seconds(onset, f"{where}: onset"), parse_seconds(offset, f"{where}: offset")
        if end < start:
            raise InputError(f"{where}: the item ends at {end:g} s, before its start at {start:g} s.")
        if (file := find(name)) is None:
            absent[name] = None
        else:
            tokens.append(Token(file, start, end, phone, (before, after), speaker))
    if not tokens:
        found = f"It has {some(absent, 2)}" if absent else f"It has no lines of `{ITEM_FIELDS}`"
        raise InputError(f"No item of {path} names a file of --data. {found}.")
    if absent:
        log.warning("%s names %s not in the data: %s.", path, counted(len(absent), "file"), some(absent))
    return tokens


def _split(line: str) -> list[str]:
    """The format has spaces, but a spreadsheet saves it with its own separator."""
    for separator in (r"\t", r"\s+", ";", ","):
        fields = [field.strip().strip('"') for field in re.split(separator, line.strip(" \t;,"))]
        if len(fields) == len(ITEM_FIELDS.split()):
            return fields
    return line.strip(" \t;,").split()


def triphones(alignments: Mapping[Path, Alignment], speakers: Mapping[Path, str]) -> list[Token]:
    """Make a token of each phone between two others, from the start of the first to the end of the last."""
    tokens = []
    for path in sorted(alignments.keys() & speakers.keys()):
        segments = sorted(alignments[path].segments)
        for before, own, after in zip(segments, segments[1:], segments[2:], strict=False):
            is_speech = all(label.casefold() not in SILENCES for *_, label in (before, own, after))
            if is_speech and max(own[0] - before[1], after[0] - own[1]) <= LONGEST_GAP_SECONDS:
                tokens.append(Token(path, before[0], after[1], own[2], (before[2], after[2]), speakers[path]))
    return tokens
