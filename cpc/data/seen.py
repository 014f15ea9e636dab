"""Which data a run learned from."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cpc.data.items import Item
from encoders.io.files import replacing

SEEN_FILE = "pretrained-on.txt"


class Span(NamedTuple):
    """Identifies a recording by its file's content, so that it is recognised under any name or place."""

    digest: str
    start: int
    end: int


@dataclass(frozen=True)
class Seen:
    """Lists what a run trains on. An item's first span is the surest sign of its content."""

    items: Sequence[Item]
    spans: Callable[[], Iterable[Iterable[Span]]]
    """Goes through the spans of each item."""

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[tuple[Item, Iterable[Span]]]:
        return zip(self.items, self.spans(), strict=True)


def write_pretrained_on(run: Path, spans: Iterable[Span]) -> None:
    """Record in a run's folder which recordings give it its gradients."""
    with replacing(run / SEEN_FILE) as file:
        file.writelines(f"{digest} {start} {end}\n".encode() for digest, start, end in spans)


def pretrained_on(run: Path) -> list[Span] | None:
    """List the recordings that gave a run its gradients, or give None for a bare model folder."""
    path = run / SEEN_FILE
    if not path.is_file():
        return None
    rows = re.findall(r"^(\S+) (\d+) (\d+)$", path.read_text(errors="replace"), re.MULTILINE)
    return [Span(digest, int(start), int(end)) for digest, start, end in rows]
