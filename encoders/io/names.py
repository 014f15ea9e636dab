"""The names of columns and labels, as people type them."""

import re
import unicodedata
from collections.abc import Iterable


def column_name(typed: str) -> str:
    """Normalise a name, so that names match whatever their letter case, spacing and Unicode form."""
    return re.sub(r"[\s_-]+", "_", as_label(typed.strip().lstrip("#").strip().casefold()))


def as_label(typed: str) -> str:
    """Give text in the one Unicode form in which names and labels are compared."""
    return typed if typed.isascii() else unicodedata.normalize("NFC", typed)


def respellings(labels: Iterable[str]) -> list[list[str]]:
    """Group the labels that differ only in letter case, spacing, invisible marks or a fraction of zero."""
    alike = dict[str, list[str]]()
    for label in dict.fromkeys(labels):
        plain = unicodedata.normalize("NFKC", label) if len(label) > 1 else label
        plain = re.sub(r"(?<=\w)-(?=\w)|[\s_\u200b-\u200f\ufeff]+|(?<=\d)\.0+$", "", plain)
        # In phonetic alphabets, S and s are different sounds.
        alike.setdefault(plain.casefold() if len(plain) > 2 else plain, []).append(label)
    return [own for key, own in alike.items() if key and len(own) > 1]


def unquote(cell: str) -> str:
    """Remove the quotes from a cell, if they enclose all of it."""
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")*"', cell) else cell
