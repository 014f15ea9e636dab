"""Names for what is written about each item. They are distinct, and cannot lead out of a folder."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from cpc.data.items import Item

MAX_NAME_BYTES = 160


def distinct_names(items: Sequence[Item]) -> list[str]:
    """Name each item by its path below the folder that holds them all, without its suffix.

    Names that would meet, even on a disk that ignores letter case, get a digest of the item added.
    """
    shared = len(os.path.commonprefix([item.path.parent.parts for item in items]))  # noqa: RUF071
    names = ["/".join(map(_safe, (*item.path.parent.parts[shared:], *_own_parts(item)))) for item in items]
    taken = Counter(map(_as_on_disk, names))
    # A file must not stand where another item needs a folder.
    taken.update(
        {
            _as_on_disk(str(p)).removesuffix(".npy")
            for name in names
            if ".npy/" in name.lower()
            for p in PurePosixPath(name).parents
        }
    )
    repeats: Counter[tuple[object, ...]] = Counter()
    for index, item in enumerate(items):
        if taken[_as_on_disk(names[index])] > 1:
            repeats[identity := (item.name, item.start, item.end)] += 1
            names[index] += f"-{_digest(ascii((identity, repeats[identity])))}"
    return names


def names_beside(names: Mapping[str, str], others: Iterable[str]) -> dict[str, str]:
    """Add a digest of its key to each of the names that would meet one of the others."""
    taken = set(map(_as_on_disk, others))
    return {
        key: f"{name}-{_digest(ascii(key))}" if _as_on_disk(name) in taken else name
        for key, name in names.items()
    }


def utterance_ids(items: Sequence[Item]) -> list[str]:
    """Give bare names where those are distinct, as speech tools expect."""
    names = distinct_names(items)
    bare = [name.rpartition("/")[2] for name in names]
    return bare if len(set(bare)) == len(bare) else names


def _own_parts(item: Item) -> tuple[str, ...]:
    if item.array is not None:
        return item.path.stem, f"{item.array}-{item.row}"
    has_span = item.start is not None or item.end is not None
    end = "end" if item.end is None else f"{item.end:.3f}"
    return (f"{item.path.stem}-{item.start or 0:.3f}-{end}" if has_span else item.path.stem,)


def _safe(part: str) -> str:
    text = re.sub(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]|^\.+$', "_", part)
    if len(text.encode()) <= MAX_NAME_BYTES:
        return text
    return f"{text.encode()[:MAX_NAME_BYTES].decode(errors='ignore')}-{_digest(text)}"


def _as_on_disk(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
