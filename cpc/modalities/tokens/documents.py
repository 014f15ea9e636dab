"""Documents in a temporary file, so that memory does not grow with the text."""

import hashlib
import json
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from cpc.data.held import labelled
from cpc.data.items import Item
from encoders.io.files import naming_failures, read_at

PIECE = 1 << 18
Content = str | list[str]
"""Text, or symbols that are already apart."""


class Stored(NamedTuple):
    """Holds all of a document but its content."""

    item: Item
    tracks: Mapping[str, np.ndarray]
    digest: str
    """Of the text, because different texts share their numbers where their words are unknown."""
    edges: tuple[int, ...]
    """Of its pieces, in the file."""


class Documents(list[Stored]):
    """Lists documents, and reads their content back in pieces that end where a token does."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.Lock()
        self._file = TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def stored(
        self, item: Item, content: str | Iterable[Sequence[str]], columns: Mapping[str, np.ndarray]
    ) -> Stored:
        """Write a text, or symbols that come in pieces."""
        is_text, edges = isinstance(content, str), [self._file.seek(0, 2)]
        # It must stay the digest of `ascii` of the whole, by which runs know what they have learned from.
        digest = hashlib.sha256(ascii(content).encode() if is_text else b"[")
        with naming_failures(self.folder):
            for number, piece in enumerate(_lines_of(content) if isinstance(content, str) else content):
                if not is_text:
                    digest.update(b", " * (number > 0) + ascii(list(piece))[1:-1].encode())
                edges.append(edges[-1] + self._file.write(json.dumps(piece).encode()))
        digest.update(b"" if is_text else b"]")
        return Stored(*labelled(item, columns, slice(None)), digest.hexdigest()[:16], tuple(edges))

    def pieces(self, number: int) -> Iterator[Content]:
        """Yield a document's content."""
        edges = self[number].edges
        for start, stop in pairwise(edges):
            with self._lock:
                content = read_at(self._file, start, stop - start)
            yield json.loads(content)

    def whole(self, number: int) -> Content:
        """Give a document's content in one piece."""
        pieces = list(self.pieces(number))
        if pieces and isinstance(pieces[0], str):
            return "".join(map(str, pieces))
        return [symbol for piece in pieces for symbol in piece]


def in_pieces(symbols: Sequence[str] | np.ndarray) -> Iterator[Any]:
    """Cut a sequence into pieces of bounded size."""
    return (symbols[start : start + PIECE] for start in range(0, len(symbols), PIECE))


def _lines_of(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        stop = text.find("\n", start + PIECE) + 1 or len(text)
        yield text[start:stop]
        start = stop
