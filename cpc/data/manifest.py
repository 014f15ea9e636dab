"""Turn folders, files and manifests into one list of items."""

import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cpc.data.config import DataConfig
from cpc.data.folders import suffix, visible_folders
from cpc.data.items import Item
from cpc.data.tables import Table, is_manifest, read_table
from cpc.data.utterances import UtteranceIndex
from encoders.errors import InputError
from encoders.io.text import column_name, read_text
from encoders.kinds import (
    ARRAY_SUFFIXES,
    SPLIT_NAMES,
    SUFFIXES,
    TABLE_SUFFIXES,
    Kind,
    Split,
    split_in,
)
from encoders.messages import counted, some

log = logging.getLogger(__name__)

_NOTES = ("readme", "license", "licence")


class FileTypes(NamedTuple):
    """Says how the files of one kind of input are listed."""

    kind: Kind
    one: str
    many: str
    """These two say what a file is, in messages."""
    are_tables: bool = False
    """A table that has no column of paths is then data, and not a faulty manifest."""
    has_time: bool = True
    """A manifest's columns start and end then cut a file."""
    unpack_arrays: Callable[[Sequence[Item]], list[Item]] | None = None
    """Lists the items in .npy and .npz files, which are read where there are no others."""


class NoSuchColumn(InputError):
    """A flag names a column that the data lacks."""


def list_items(config: DataConfig, types: FileTypes) -> list[Item]:
    """List the items of --data with their splits and columns, without decoding any."""
    if not config.data:
        raise InputError("Give --data: a folder, a file or a manifest.")
    items = [
        item for path in config.data for item in _items_at(path.expanduser(), types, config.reading.encoding)
    ]
    if types.are_tables:
        items = _split_by_names(items)
    if config.train_split or config.test_split:
        items = _apply_split_lists(items, config.train_split, config.test_split, config.reading.encoding)
    _require_separate_splits(items)
    return items


def _split_by_names(items: list[Item]) -> list[Item]:
    """As for train.csv and test.csv, if every file is named so and no split is known yet."""
    splits = [split_in(item.path.stem) for item in items]
    if None in splits or "train" not in splits or any(item.split != "train" for item in items):
        return items
    return [replace(item, split=split or "train") for item, split in zip(items, splits, strict=True)]


def _require_separate_splits(items: list[Item]) -> None:
    ends: dict[str, dict[Split, float]] = defaultdict(dict)
    for item in sorted(items, key=lambda item: item.start or 0):
        seen = ends[item.name]
        for split, end in seen.items():
            if split != item.split and (item.start or 0) < end - 1e-6:
                when = f" at {item.start:g} s" if item.start else ""
                raise InputError(
                    f"{item.name} is in both {split} and {item.split}{when}. Keep it in one split."
                )
        seen[item.split] = max(seen.get(item.split, 0), item.end or math.inf)


def require_column(items: Sequence[Item], typed: str, flag: str) -> str:
    """Give the name under which the items hold the column that `flag` asks for."""
    known = dict.fromkeys(name for item in items for name in item.columns)
    if column_name(typed) not in known:
        choices = f"The columns are {some(known, 20)}" if known else "Use a manifest, or one folder per value"
        raise NoSuchColumn(f"{flag} {typed}: the data has no such column. {choices}.")
    return column_name(typed)


def _absolute(path: Path | str) -> Path:
    # Unlike resolve(), this keeps a link's own name, which is the utterance id.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _items_at(path: Path, types: FileTypes, encoding: str | None) -> list[Item]:
    if path.is_dir():
        return _read_folder(_absolute(path), types)
    if not path.exists():
        raise InputError(f"--data {path} does not exist. Give a folder, a file or a manifest.")
    if suffix(path.name) in TABLE_SUFFIXES and (not types.are_tables or is_manifest(path)):
        return _read_manifest(read_table(path, ["path"], encoding), types)
    if types.unpack_arrays and suffix(path.name) in ARRAY_SUFFIXES:
        return types.unpack_arrays([Item(_absolute(path))])
    if suffix(path.name) not in SUFFIXES[types.kind]:
        raise InputError(
            f"--data {path} is neither {types.one} nor a manifest, going by "
            "its name. A manifest is a .csv, .tsv or .jsonl file, and it may list files of any name."
        )
    return [Item(_absolute(path))]


def _read_folder(folder: Path, types: FileTypes) -> list[Item]:
    listing = list(visible_folders(folder))
    items = _files_as_items(folder, listing, SUFFIXES[types.kind])
    if items := _data_files(items) if types.are_tables else items:
        return items
    if types.unpack_arrays and (files := _files_as_items(folder, listing, ARRAY_SUFFIXES)):
        return types.unpack_arrays(files)
    present = {suffix(name) for _, names in listing for name in names}
    other = next((name for name, known in SUFFIXES.items() if present & known and name != types.kind), None)
    hint = f" Its {other} files need another kind of model, such as --preset {other}-small." if other else ""
    raise InputError(f"--data {folder} holds no {types.many}.{hint}")


def _data_files(items: list[Item]) -> list[Item]:
    """Notes, manifests and lists of names often lie beside the data, and are much smaller."""
    sizes: Counter[str] = Counter()
    found = [
        item
        for item in items
        if not item.path.stem.casefold().startswith(_NOTES) and not is_manifest(item.path)
    ]
    types = ["arrays" if (name := suffix(item.path.name)) in ARRAY_SUFFIXES else name for item in found]
    for item, name in zip(found, types, strict=True):
        sizes[name] += item.path.stat().st_size if item.path.exists() else 0
    main = {name for name, size in sizes.items() if 10 * size >= max(sizes.values())}
    if others := [item.path.name for item, name in zip(found, types, strict=True) if name not in main]:
        log.warning(
            "Ignored %s of another type than the rest: %s.", counted(len(others), "file"), some(others)
        )
    return [item for item, name in zip(found, types, strict=True) if name in main]


def _files_as_items(
    folder: Path, listing: list[tuple[Path, list[str]]], suffixes: frozenset[str]
) -> list[Item]:
    matches = ((root, [name for name in names if suffix(name) in suffixes]) for root, names in listing)
    found = [(root, root.relative_to(folder).parts, names) for root, names in matches if names]
    has_splits = any(parts and parts[0].lower() in SPLIT_NAMES for _, parts, _ in found)
    items, ignored = list[Item](), set[str]()
    for root, parts, names in found:
        split = SPLIT_NAMES.get("".join(parts[:1]).lower()) if has_splits else "train"
        if split is None:
            ignored.update(parts[:1] or names)
        else:
            columns = {"folder": below[0]} if (below := parts[has_splits:]) else {}
            items.extend(Item(root / name, split, columns=columns) for name in names)
    if ignored:
        log.warning("%s has train, val or test folders, so it ignores %s.", folder, some(sorted(ignored), 20))
    return items


def _read_manifest(table: Table, types: FileTypes) -> list[Item]:
    if not table.rows:
        raise InputError(f"{table.path} has a header but no rows. List one file per row.")
    folder, items = table.path.parent.resolve(), []
    reserved = ("path", "split", "start", "end") if types.has_time else ("path", "split")
    for index, row in enumerate(table.rows):
        if not row["path"]:
            raise InputError(f"{table.where(index)} has no path. Fill it in or remove the row.")
        split = SPLIT_NAMES.get(row.get("split", "").lower() or "train")
        if split is None:
            raise InputError(f"{table.where(index)}: split is {row['split']!r}; use train, val or test.")
        start, end = (table.seconds(index, name) if types.has_time else None for name in ("start", "end"))
        if end is not None and end <= (start or 0):
            raise InputError(
                f"{table.where(index)}: end ({end:g} s) must come after start ({start or 0:g} s)."
            )
        path = _absolute(os.path.join(folder, os.path.expanduser(row["path"].replace("\\", "/"))))  # noqa: PTH111, PTH118
        columns = {name: cell for name, cell in row.items() if name not in reserved}
        items.append(Item(path, split, start, end, columns))
    return items


def _apply_split_lists(
    items: list[Item], train: Path | None, test: Path | None, encoding: str | None
) -> list[Item]:
    """With a test list alone, the other items keep their split; with a train list, they are left out."""
    index = UtteranceIndex(item.path for item in items)
    listed: dict[Path, Split] = {}
    lists: dict[Split, Path | None] = {"train": train, "test": test}
    for split, source in lists.items():
        if source is None:
            continue
        ids = [line.strip() for line in read_text(source, encoding).split("\n") if line.strip()]
        paths = {name: index.find(name) for name in ids}
        absent = [name for name, path in paths.items() if path is None]
        if len(absent) == len(paths):
            raise InputError(f"No id in {source} names a file of --data. An id is a file name, one per line.")
        if absent:
            log.warning("%s lists %s not in the data: %s.", source, counted(len(absent), "id"), some(absent))
        for name, path in paths.items():
            if path is not None and listed.setdefault(path, split) != split:
                raise InputError(f"{name} is in both {train} and {test}. Keep it in one list.")
    if train is None:
        return [replace(item, split=listed.get(item.path, item.split)) for item in items]
    if unlisted := [item.path.name for item in items if item.path not in listed]:
        log.warning("Left out %s in no split list: %s.", counted(len(unlisted), "file"), some(unlisted))
    return [replace(item, split=listed[item.path]) for item in items if item.path in listed]
