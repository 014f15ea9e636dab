"""Praat's TextGrids, long or short.

By Praat's own rule, both forms are a series of numbers, quoted texts and flags, and all else is a comment.
praatio would drop a time's sign, and stumble over an exponent.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from encoders.errors import InputError

_VALUE = re.compile(r'"((?:[^"]|"")*)"|![^\n]*|(?<![^\s=])([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)')


class TextGrid(NamedTuple):
    """Holds the labelled intervals of each interval tier, by its name, and the times that the grid spans."""

    tiers: dict[str, list[tuple[float, float, str]]]
    start: float
    end: float


def parse_textgrid(path: Path, text: str) -> TextGrid:
    """Read the text of a TextGrid file."""
    values = (found for found in _VALUE.finditer(text) if found.lastindex)
    try:
        if not _text(values).startswith("ooTextFile") or not _text(values).startswith("TextGrid"):
            raise ValueError("it does not begin as one")
        grid = TextGrid({}, _number(values), _number(values))
        for _ in range(0 if "<absent>" in text[:400] else int(_number(values))):
            form, name, _, _, count = _text(values), _text(values), *(_number(values) for _ in range(3))
            times = 2 if form == "IntervalTier" else 1
            marks = [([_number(values) for _ in range(times)], _text(values)) for _ in range(int(count))]
            if form == "IntervalTier":
                grid.tiers[name] = [(start, end, mark) for (start, end), mark in marks if mark]
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a readable TextGrid ({error}). Save it again from Praat.") from None
    return grid


def _next(values: Iterator[re.Match[str]], group: int, wanted: str) -> str:
    if (found := next(values, None)) is None:
        raise ValueError("it ends too early")
    if found.lastindex != group:
        line = found.string.count("\n", 0, found.start()) + 1
        raise ValueError(f"line {line} should have {wanted}")
    return found[group]


def _text(values: Iterator[re.Match[str]]) -> str:
    return _next(values, 1, "a text").replace('""', '"').strip()


def _number(values: Iterator[re.Match[str]]) -> float:
    return float(_next(values, 2, "a number"))
