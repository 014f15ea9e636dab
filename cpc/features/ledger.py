"""Which file of features belongs to which item, so that only new and changed items are embedded again."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cpc.data.cache_files import file_stamp
from cpc.data.items import Item
from cpc.data.recordings import Recording
from cpc.features.naming import distinct_names, names_beside
from cpc.modalities.source import Source
from encoders.errors import InputError
from encoders.io.files import storage_of, write_atomically

LEDGER_FILE = "sources.json"


class Line(NamedTuple):
    """Says under which name an item's features are kept, and how its file was then."""

    name: str
    stamp: int


Ledger = dict[str, Line]
"""By the items' `keys_of`. An item that has left the data keeps its line, so no other takes its name."""


def keys_of(items: Sequence[Item]) -> list[str]:
    """Give a different key for each item, even where a manifest repeats a row."""
    repeats, keys = Counter[str](), []
    for item in items:
        repeats[key := f"{item.name}@{item.start}-{item.end}"] += 1
        keys.append(f"{key}#{repeats[key]}")
    return keys


def read_ledger(folder: Path) -> Ledger | None:
    """Read a folder's ledger, or give None if it has none."""
    if not (path := folder / LEDGER_FILE).exists():
        return None
    try:
        ledger = {key: Line(*line) for key, line in json.loads(path.read_bytes()).items()}
        if any(Path(line.name).anchor or ".." in Path(line.name).parts for line in ledger.values()):
            raise ValueError("a name leads out of the folder")
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Give --overwrite to start again.") from None
    return ledger


def lines_for(source: Source, before: Ledger) -> Ledger:
    """Make the lines of the source's recordings, in their order. Those from before keep their names."""

    def stamp(recording: Recording) -> int:
        # A series may depend on further files. An image has no sign of its content before it is decoded.
        content = source.spans(recording)[0].digest if source.has_time else ""
        return file_stamp(storage_of(recording.item.file)[0]) ^ zlib.crc32(content.encode())

    items = [recording.item for recording in source.recordings]
    keys, fresh = keys_of(items), distinct_names(items)
    new = {key: name for key, name in zip(keys, fresh, strict=True) if key not in before}
    names = names_beside(new, (line.name for line in before.values()))
    return {
        key: Line(names[key] if key in new else before[key].name, stamp(recording))
        for key, recording in zip(keys, source.recordings, strict=True)
    }


def write_ledger(folder: Path, ledger: Ledger) -> None:
    """Write a folder's ledger."""
    write_atomically(folder / LEDGER_FILE, json.dumps(ledger).encode())
