"""Turn folders, files, manifests and shards into one list of items."""

import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from cpc.data.config import DataConfig
from cpc.data.folders import Listing, files_as_items, suffix, visible_folders
from cpc.data.items import Item, Items
from cpc.data.kaldi import RECORDINGS_FILE, read_kaldi
from cpc.data.manifest import (
    METADATA_FILES,
    is_common_voice,
    is_manifest,
    read_common_voice,
    read_manifest,
    with_metadata,
)
from cpc.data.shards.listing import is_shard_name, kinds_in_shard, shard_items
from cpc.data.utterances import UtteranceIndex
from encoders.errors import InputError
from encoders.io.names import column_name
from encoders.io.records import joins_records
from encoders.io.text import read_text
from encoders.kinds import (
    ARRAY_SUFFIXES,
    MANIFEST_SUFFIXES,
    PARQUET_SUFFIXES,
    RECORD_SUFFIXES,
    SPLIT_NAMES,
    SUFFIXES,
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
    in_shards: bool = False
    """Whether tar and Parquet files may hold files of this kind."""
    unpack_arrays: Callable[[Sequence[Item]], list[Item]] | None = None
    """Lists the items in .npy and .npz files, which are read where there are no others."""


class NoSuchColumn(InputError):
    """A flag names a column that the data lacks."""


def list_items(config: DataConfig, types: FileTypes) -> Items:
    """List the items of --data with their splits and columns, without decoding any."""
    if not config.data:
        raise InputError("Give --data: a folder, a file or a manifest.")
    listed = [_items_at(_absolute(path.expanduser()), types, config) for path in config.data]
    items = _joined(listed, [_telling_name(path.expanduser()) * config.knows_layouts for path in config.data])
    if types.are_tables and all(split_in(os.path.basename(item.name)) for item in items):  # noqa: PTH119
        items = _joined([[item] for item in items], [item.path.name for item in items])
    if types.in_shards and any(is_shard_name(own[0].name) for own in listed):
        runs = groupby(items, lambda item: is_shard_name(item.name))
        items = [
            item
            for are_shards, run in runs
            for item in (shard_items(list(run), types.kind, config.cache_dir) if are_shards else run)
        ]
    if config.train_split or config.test_split:
        items = _apply_split_lists(items, config.train_split, config.test_split, config.reading.encoding)
    if not isinstance(items, Items):  # The files of one folder are distinct.
        _require_separate_splits(items)
    return Items.of(items)


def _telling_name(path: Path) -> str:
    """A folder such as test_site, or a recording such as train_horn.wav, is no split."""
    if path.is_dir():
        return path.name if path.name.lower() in SPLIT_NAMES or (path / RECORDINGS_FILE).exists() else ""
    return path.name if is_shard_name(path.name) or is_manifest(path) else ""


def _joined(parts: Sequence[Sequence[Item]], names: Sequence[str]) -> Sequence[Item]:
    """Names such as train.csv and test.csv give the splits, if one is train and no split is known yet."""
    if len(parts) == 1:
        return parts[0]
    splits = [split_in(name) for name in names]
    items = [item for part in parts for item in part]
    if "train" not in splits or any(item.split != "train" for item in items):
        return items
    named = zip(parts, splits, strict=True)
    return [
        replace(item, split=split) if split in ("val", "test") else item
        for own, split in named
        for item in own
    ]


def _require_separate_splits(items: Sequence[Item]) -> None:
    held_out = {item.name for item in items if item.split != "train"}
    ends: dict[str, dict[Split, float]] = defaultdict(dict)
    for item in sorted((item for item in items if item.name in held_out), key=lambda item: item.start or 0):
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
    known = dict.fromkeys(name for item in Items.of(items).models for name in item.columns)
    if column_name(typed) not in known:
        choices = f"The columns are {some(known, 20)}" if known else "Use a manifest, or one folder per value"
        raise NoSuchColumn(f"{flag} {typed}: the data has no such column. {choices}.")
    return column_name(typed)


def _absolute(path: Path | str) -> Path:
    # Unlike resolve(), this keeps a link's own name, which is the utterance id.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _items_at(path: Path, types: FileTypes, config: DataConfig) -> Sequence[Item]:
    """A shard is one item here."""
    if path.is_dir():
        return _read_folder(path, types, config)
    if not path.exists():
        raise InputError(f"--data {path} does not exist. Give a folder, a file or a manifest.")
    own, suffixes, encoding = suffix(path.name), SUFFIXES[types.kind], config.reading.encoding
    if path.name == RECORDINGS_FILE and ".wav" in suffixes:
        return read_kaldi(path.parent, encoding)
    if types.in_shards and is_shard_name(path.name) and (own not in PARQUET_SUFFIXES or kinds_in_shard(path)):
        return [Item(path)]
    if own in MANIFEST_SUFFIXES and (own not in suffixes or is_manifest(path, suffixes)):
        return read_manifest(path, suffixes, types.has_time, encoding)
    if types.unpack_arrays and own in ARRAY_SUFFIXES:
        return types.unpack_arrays([Item(path)])
    if own not in suffixes:
        raise InputError(
            f"--data {path} is neither {types.one} nor a manifest, going by "
            "its name. A manifest is a .csv, .tsv or .jsonl file, and it may list files of any name."
        )
    return [Item(path)]


def _read_folder(folder: Path, types: FileTypes, config: DataConfig) -> Sequence[Item]:
    suffixes, encoding = SUFFIXES[types.kind], config.reading.encoding
    manifest = partial(read_manifest, suffixes=suffixes, has_time=types.has_time, encoding=encoding)
    takes_audio = ".wav" in suffixes and config.knows_layouts
    if takes_audio and (folder / RECORDINGS_FILE).is_file():
        return read_kaldi(folder, encoding)
    if takes_audio and (languages := _common_voice_in(folder)):
        return [item for each in languages for item in read_common_voice(each, manifest)]
    listing = list(visible_folders(folder))
    items: Sequence[Item] = files_as_items(folder, listing, suffixes)
    shards = _shards_in(folder, listing) if types.in_shards else []
    if shards and len(items) <= len(shards):  # A set's card may come with a few pictures or examples.
        return shards
    if items := _data_files(items, suffixes) if types.are_tables else items:
        tables = (root / name for root, names in listing for name in METADATA_FILES if name in names)
        described = [path for path in tables if config.knows_layouts and is_manifest(path, suffixes)]
        return with_metadata(items, described, manifest) if described else items
    if types.unpack_arrays and (files := files_as_items(folder, listing, ARRAY_SUFFIXES)):
        return types.unpack_arrays(files)
    kaldi = [
        root for root, names in listing if takes_audio and root.parent == folder and RECORDINGS_FILE in names
    ]
    if kaldi:
        return _joined([read_kaldi(each, encoding) for each in kaldi], [each.name for each in kaldi])
    raise _nothing_in(folder, listing, types)


def _common_voice_in(folder: Path) -> list[Path]:
    """A download unpacks to a folder for the release, with one for each language."""
    if is_common_voice(folder):
        return [folder]
    below = (*folder.glob("*/clips"), *folder.glob("cv-corpus*/*/clips"))
    return [each.parent for each in sorted(below) if is_common_voice(each.parent)]


def _shards_in(folder: Path, listing: Listing) -> Sequence[Item]:
    """A shard's split is in its own name, or else in that of the nearest folder."""
    named = (root / name for root, names in listing for name in filter(is_shard_name, names))
    paths = [path for path in named if path.name not in METADATA_FILES]
    names = ["/".join(reversed(path.relative_to(folder).parts)) for path in paths]
    return _joined([[Item(path)] for path in paths], names)


def _nothing_in(folder: Path, listing: Listing, types: FileTypes) -> InputError:
    present = Counter(suffix(name) for _, names in listing for name in names)
    held = some((f"{own or 'no suffix'} ({count:,})" for own, count in present.most_common()), 8)
    other = next(
        (name for name, known in SUFFIXES.items() if present.keys() & known and name != types.kind), None
    )
    hint = f" Its {other} files need another kind of model, such as --preset {other}-small." if other else ""
    what = f"The suffixes of its files are {held}" if held else "It has no files"
    return InputError(f"--data {folder} holds no {types.many}. {what}.{hint}")


def _data_files(items: Sequence[Item], suffixes: frozenset[str]) -> list[Item]:
    """Notes, manifests and lists of names often lie beside the data, and are much smaller."""
    if records := [item for item in items if suffix(item.name) in RECORD_SUFFIXES]:
        return [item for item in records if not joins_records(item.path)]
    sizes: Counter[str] = Counter()
    found = [
        item
        for item in items
        if not item.path.stem.casefold().startswith(_NOTES) and not is_manifest(item.path, suffixes)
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


def _apply_split_lists(
    items: Sequence[Item], train: Path | None, test: Path | None, encoding: str | None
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
