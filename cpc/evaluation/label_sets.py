"""Cells that hold several labels, such as "dove,wren"."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from encoders.errors import InputError
from encoders.io.tables.reading import NONE
from encoders.messages import some

log = logging.getLogger(__name__)

MAX_CLASSES = 5000
SEPARATORS = (",", ";", "|", "+")
# One name may have these too, so they are only ever pointed out.
DOUBTFUL_SEPARATORS = (" and ", "&", "/", " ", "_")
_LIST = re.compile(r"""\[\s*((("[^"]*"|'[^']*'|\d+\b|[^\s"',\]]+(?=\s*[,\]]))\s*,?\s*)*+)\]""")


class LabelSets(NamedTuple):
    """Says which classes there are, and how a cell names them."""

    classes: list[str]
    separator: str

    def of(self, cells: Iterable[str]) -> np.ndarray:
        """Give (cells, classes): whether each cell names each class. Other names are ignored."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        rows = [
            [numbers[name] for name in names_in(cell, self.separator) if name in numbers] for cell in cells
        ]
        is_of = np.zeros((len(rows), len(numbers)), bool)
        for row, own in zip(is_of, rows, strict=True):
            row[own] = True
        return is_of


def names_in(cell: str, separator: str) -> list[str]:
    """Split a cell, which may also be a list as JSON or Python writes it."""
    if found := _LIST.fullmatch(cell):
        parts = [each.strip("\"'") for each in re.findall(r""""[^"]*"|'[^']*'|[^\s"',]+""", found[1])]
    else:
        parts = cell.split(separator) if separator else [cell]
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))


def find_label_sets(cells: Iterable[str], name: str, separator: str | None) -> LabelSets | None:
    """Give the classes if items have several labels, and else None. `separator` is --label-separator."""
    distinct = sorted(set(cells) - {""})
    if separator == NONE or not distinct or (separator := separator or _separator_of(distinct, name)) is None:
        return None
    classes = sorted({each for cell in distinct for each in names_in(cell, separator)})
    if not 1 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{name} holds {len(classes):,} different labels, and there must be 1 to {MAX_CLASSES:,}. Choose "
            "another --label or --label-separator."
        )
    log.info("Items have several labels in %s (--label-separator), of %s.", name, some(classes, 10))
    return LabelSets(classes, separator)


def _separator_of(cells: Sequence[str], name: str) -> str | None:
    """An empty one leaves lists alone to be split."""
    if any(_LIST.fullmatch(cell) and len(names_in(cell, "")) != 1 for cell in cells):
        return ""
    if all(re.fullmatch(r"[-+]?[\d.]*,?[\d.]*", cell) for cell in cells):  # Decimal commas.
        return None
    doubt = None
    for separator in (*SEPARATORS, *DOUBTFUL_SEPARATORS):
        lists = [names_in(cell, separator) for cell in cells]
        several, alone = [own for own in lists if len(own) > 1], {own[0] for own in lists if len(own) == 1}
        counts = Counter(each for own in lists for each in own)
        joins_others = any(set(own) <= alone for own in several)
        has_two_orders = len(set(map(frozenset, several))) < len(set(map(tuple, several)))
        # In "tench, Tinca tinca" no part recurs, and in "Sparrow, Song" only the first.
        recur = [counts[each] > 1 for own in several for each in own]
        is_mixed = len(set(map(len, lists))) > 1 and 4 * sum(recur) > 3 * len(recur)
        if separator in SEPARATORS and (joins_others or has_two_orders or is_mixed):
            return separator
        if joins_others or has_two_orders or (separator in SEPARATORS and any(recur)):
            doubt = doubt or (separator, separator.join(several[0]))
    if doubt:
        log.warning(
            "%s has labels such as %r, each of which counts as one class. If they are several labels, give "
            "--label-separator %r, and else --label-separator none.",
            *(name, doubt[1], doubt[0]),
        )
    return None
