"""List the members of shards as items. Each shard is indexed once, and the index is cached."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from cpc.data.cache import Made, Recipe, cached
from cpc.data.folders import places_of, suffix
from cpc.data.items import Item, typed_split
from cpc.data.problems import warn_of_skipped
from cpc.data.shards.members import Member, Shard
from cpc.data.shards.parquet import ParquetShard, media_columns
from cpc.data.shards.tar import TarShard
from encoders.errors import InputError
from encoders.io.names import as_label
from encoders.kinds import PARQUET_SUFFIXES, SPLIT_NAMES, SUFFIXES, TAR_ENDINGS, Kind, Split

VERSION = 1
_ENDINGS = (*TAR_ENDINGS, *PARQUET_SUFFIXES)


def is_shard_name(name: str) -> bool:
    """Say whether a file may be a shard, going by its name."""
    return name.lower().endswith(_ENDINGS)


def kinds_in_shard(path: Path) -> Counter[Kind]:
    """Count the audio files and images at a shard's start. A Parquet file counts its first such column."""
    if suffix(path.name) in PARQUET_SUFFIXES:
        return Counter(list(media_columns(path).values())[:1])
    found = TarShard(str(path), frozenset()).peek()
    kinds: tuple[Kind, ...] = ("audio", "image")
    return +Counter({kind: sum(found[each] for each in SUFFIXES[kind]) for kind in kinds})


def shard_items(files: Sequence[Item], kind: Kind, cache_dir: Path | None) -> list[Item]:
    """List the members of these shards. Within them, folders mean what they mean on disk."""
    shards: list[Shard] = [
        ParquetShard(file.name, kind)
        if suffix(file.name) in PARQUET_SUFFIXES
        else TarShard(file.name, SUFFIXES[kind])
        for file in files
    ]

    def index(number: int) -> Made:
        return 0, [json.dumps(list(shards[number].index())).encode()]

    recipe = Recipe("shards", "lists of shards", [VERSION, kind], bool, index, per_thread=1, noun="shard")
    found = cached(recipe, [shard.path for shard in shards], cache_dir)
    warn_of_skipped(list(found.problems.values()), len(shards), "shard")
    # Most members have the labels of an earlier one, and should not each hold a copy.
    shared, members = lru_cache(1 << 16)(_as_columns), list[tuple[Member, Item, dict[str, str]]]()
    for number, (file, shard) in enumerate(zip(files, shards, strict=True)):
        for *place, own in json.loads(found.bytes_of(number).tobytes() or "[]"):
            members.append((Member(shard, *place), file, shared(tuple(own.items()))))
    if not members:
        held = (
            ""
            if isinstance(shards[0], ParquetShard)
            else ", ".join(TarShard(shards[0].path, frozenset()).peek())
        )
        raise InputError(f"{shards[0].path} holds no {kind} files{f', only {held}' if held else ''}.")
    folders = {folder: tuple(filter(None, folder.split("/"))) for folder in {_folder(m) for m, *_ in members}}
    common = os.path.commonprefix(list(folders.values()))  # noqa: RUF071
    # A folder that holds everything only wraps it, unless it names the split.
    skipped = next((n for n, name in enumerate(common) if name.lower() in SPLIT_NAMES), len(common))
    places = places_of({parts[skipped:] for parts in folders.values()}, files[0].name)
    items = []
    for member, file, own in members:
        if place := places.get(folders[_folder(member)][skipped:]):
            split = _split(member, own, place.split if file.split == "train" else file.split)
            columns = shared(tuple({**file.columns, **place.columns, **own}.items()))
            items.append(Item(member, split, None, None, columns))
    return items


def _folder(member: Member) -> str:
    return member.name.rpartition("/")[0]


def _as_columns(pairs: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {name: as_label(cell) for name, cell in pairs}


def _split(member: Member, columns: dict[str, str], otherwise: Split) -> Split:
    return typed_split(columns.get("split", ""), lambda: os.fspath(member), otherwise)
