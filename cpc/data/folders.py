"""List folders, and read splits and classes from their names."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cpc.data.compact import FolderFiles
from cpc.data.items import Item, Items
from encoders.errors import InputError
from encoders.io.files import File
from encoders.io.names import as_label
from encoders.kinds import SPLIT_NAMES, Split
from encoders.messages import some

log = logging.getLogger(__name__)

Listing = list[tuple[Path, list[str]]]
"""Folders, each with the names of its files."""


class Place(NamedTuple):
    """Says what the folders above a file make of it."""

    split: Split
    columns: dict[str, str]


def visible_folders(folder: Path, above: Sequence[Path] = ()) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder from `folder` down with its files' names: in order, through links, none hidden.

    A link to one of the folders `above` it would never end, and is not followed.
    """
    real = Path(os.path.realpath(folder))
    if any(each.is_relative_to(real) for each in above):
        return
    folders, names = list[str](), list[str]()
    try:
        with os.scandir(folder) as entries:
            for entry in (entry for entry in entries if entry.name[0] != "."):
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
                (folders if is_folder else names).append(entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    yield folder, sorted(names)
    for name in sorted(folders):
        yield from visible_folders(folder / name, (*above, real))


def visible_files(folder: Path) -> Iterator[Path]:
    """Yield the files of `visible_folders`, each once."""
    listing = {os.path.realpath(root): (root, names) for root, names in visible_folders(folder)}
    return (root / name for root, names in listing.values() for name in names)


def suffix(name: str) -> str:
    """Give a name's suffix in lower case.

    For a million names, this is much quicker than making each a Path.
    """
    stem, dot, last = name.rpartition(".")
    return dot + last.lower() if stem and "/" not in last else ""


def places_of(folders: Iterable[tuple[str, ...]], root: object) -> dict[tuple[str, ...], Place]:
    """Give the place of each folder, by its parts below the root. Those that are ignored have none."""
    folders = list(folders)
    has_splits = any(parts and parts[0].lower() in SPLIT_NAMES for parts in folders)
    places, ignored = {}, set()
    for parts in folders:
        if split := SPLIT_NAMES.get("".join(parts[:1]).lower()) if has_splits else "train":
            places[parts] = Place(
                split, {"folder": as_label(below[0])} if (below := parts[has_splits:]) else {}
            )
        else:
            ignored.add(parts[0] if parts else "the files beside them")
    if ignored:
        log.warning("%s has train, val or test folders, so it ignores %s.", root, some(sorted(ignored), 20))
    return places


def files_as_items(folder: Path, listing: Listing, suffixes: frozenset[str]) -> Items:
    """Make an item of each listed file that has one of the suffixes."""
    matches = ((root, [name for name in names if suffix(name) in suffixes]) for root, names in listing)
    found = {root.relative_to(folder).parts: names for root, names in matches if names}
    places = _each_once(folder, places_of(found, folder))
    files = FolderFiles((os.path.join(folder, *parts, ""), found[parts]) for parts in places)  # noqa: PTH118
    models = [Item("", split, None, None, columns) for split, columns in places.values()]
    return Items(files, models, np.arange(len(models)).repeat([len(found[parts]) for parts in places]))


def _each_once(root: Path, places: dict[tuple[str, ...], Place]) -> dict[tuple[str, ...], Place]:
    """Links may lead to one folder by several ways. Within a split, the shortest counts."""
    ways = defaultdict[File, list[tuple[str, ...]]](list)
    for parts in places:
        ways[os.path.realpath(root.joinpath(*parts))].append(parts)
    repeated = list[tuple[str, ...]]()
    for real, own in ((real, own) for real, own in ways.items() if len(own) > 1):
        own.sort(key=lambda parts: (len(parts), root.resolve().joinpath(*parts) != Path(real)))
        kept = {places[parts].split: parts for parts in reversed(own)}
        if "train" in kept and len(kept) > 1:
            raise InputError(
                f"{' and '.join(str(root.joinpath(*parts)) for parts in kept.values())} are the same folder, "
                "through a link. Keep it in one split."
            )
        repeated += [parts for parts in own if parts not in kept.values()]
    if repeated:
        names = some(Path(*parts) for parts in repeated)
        log.warning("In %s, links lead to some folders twice, so it leaves out %s.", root, names)
    left_out = set(repeated)
    return {parts: place for parts, place in places.items() if parts not in left_out}
