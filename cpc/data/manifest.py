"""Manifests: tables with a row for each file, as we, NeMo, Common Voice and Hugging Face write them."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from cpc.data.columns import PATH, path_column, time_columns
from cpc.data.compact import spread
from cpc.data.folders import suffix
from cpc.data.items import Item, typed_split
from cpc.data.tables import read_table, table_start
from encoders.errors import InputError
from encoders.io.names import as_label
from encoders.kinds import ALL_SUFFIXES, MANIFEST_SUFFIXES, PARQUET_SUFFIXES, SPLIT_NAMES

SURVEYED_ROWS = 20
METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
# Common Voice's, from the most binding to the least. Its invalidated clips are left out.
VOICE_SPLITS, VOICE_OTHERS = ("test.tsv", "dev.tsv", "train.tsv"), ("validated.tsv", "other.tsv")


def is_manifest(path: Path, suffixes: frozenset[str] = ALL_SUFFIXES) -> bool:
    """Say whether a file is a table that lists files.

    Data may have a column such as `filename` too, so any but `path` must name files of these suffixes.
    """
    if suffix(path.name) not in MANIFEST_SUFFIXES:
        return False
    with suppress(InputError):
        table = table_start(path, [PATH])
        if "path" in table.columns and suffix(path.name) not in PARQUET_SUFFIXES:
            return True
        cells = [row[path_column(table)] for row in table.rows]
        if cells and (2 * len(set(cells)) > len(cells) or time_columns(table).names):
            locate = locator(path.parent, cells, suffixes)
            return any(suffix(file) in suffixes and os.path.isfile(file) for file in map(locate, cells))  # noqa: PTH113
    return False


def read_manifest(path: Path, suffixes: frozenset[str], has_time: bool, encoding: str | None) -> list[Item]:
    """List a manifest's rows. With `has_time`, its columns of times cut the files."""
    table = read_table(path, [PATH], encoding)
    if not table.rows:
        raise InputError(f"{table.path} has a header but no rows. List one file per row.")
    column, times = path_column(table), time_columns(table) if has_time else None
    locate = locator(path.parent, [row[column] for row in table.rows], suffixes)
    reserved = (column, "split", "start", "end") if has_time else (column, "split")
    names, items = [name for name in table.columns if name not in reserved], []
    # Most rows have the labels of an earlier one, and a million of them should not each hold a copy.
    shared = lru_cache(1 << 16)(lambda cells: dict(zip(names, map(as_label, cells), strict=True)))
    for index, row in enumerate(table.rows):
        if not row[column]:
            raise InputError(f"{table.where(index)} has no {column}. Fill it in or remove the row.")
        split = typed_split(row.get("split", ""), partial(table.where, index))
        start, end = times.stretch(index) if times and times.names else (None, None)
        require_stretch(table.where, index, start, end)
        items.append(Item(locate(row[column]), split, start, end, shared(tuple(row[n] for n in names))))
    return items


def require_stretch(where: Callable[[int], str], row: int, start: float | None, end: float | None) -> None:
    """Refuse a stretch that ends before it starts."""
    if end is not None and end <= (start or 0):
        raise InputError(f"{where(row)}: end ({end:g} s) must come after start ({start or 0:g} s).")


def locator(
    folder: Path, cells: Sequence[str], suffixes: frozenset[str], others: Sequence[Path] = ()
) -> Callable[[str], str]:
    """Make the function that turns a cell into an absolute path, going by where some of them are found.

    Paths are relative to the table's `folder`. Common Voice's are in clips, NeMo's may be relative to the
    working directory, and some sets leave out the suffix.
    """

    def joined(base: str, added: str, cell: str) -> str:
        # Unlike resolving it, this keeps a link's own name, which is the utterance id.
        typed = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111
        return _as_on_disk(os.path.normpath(os.path.join(base, typed + added)))  # noqa: PTH118

    some = spread(cells, SURVEYED_ROWS)
    bases = [str(each.resolve()) for each in (folder, folder / "clips", *others, Path())]
    endings = ["", *(sorted(suffixes) if all(suffix(cell) not in ALL_SUFFIXES for cell in some) else ())]
    ways = ((base, added) for base in bases for added in endings)
    found = (way for way in ways if any(os.path.isfile(joined(*way, cell)) for cell in some))  # noqa: PTH113
    base, added = next(found, (bases[0], ""))
    return lambda cell: joined(base, added, cell)


def _as_on_disk(path: str) -> str:
    """macOS writes an accent as a character of its own, and a table usually does not."""
    folder, name = os.path.split(path)
    if path.isascii() or not name or os.path.lexists(path):
        return path
    folder = _as_on_disk(folder)
    forms = (os.path.join(folder, unicodedata.normalize(form, name)) for form in ("NFC", "NFD"))  # noqa: PTH118
    return next(filter(os.path.lexists, forms), os.path.join(folder, name))  # noqa: PTH118


def with_metadata(
    items: Sequence[Item], tables: Sequence[Path], read: Callable[[Path], list[Item]]
) -> list[Item]:
    """Give a folder's items what its metadata files say of them. A file that none lists stays as it is."""
    rows = dict[str, list[Item]]()
    for row in (row for table in tables for row in read(table)):
        rows.setdefault(row.name, []).append(row)
    real = lru_cache(None)(os.path.realpath)

    def described(item: Item) -> list[Item]:
        folder, name = os.path.split(item.name)
        own = rows.get(os.path.join(real(folder), name)) or rows.get(item.name) or [item]  # noqa: PTH118
        return [
            Item(
                item.file,
                row.split if item.split == "train" else item.split,
                *(row.start, row.end, {**item.columns, **row.columns}),
            )
            for row in own
        ]

    return [each for item in items for each in described(item)]


def is_common_voice(folder: Path) -> bool:
    """Say whether a folder is one language of Common Voice."""
    return (folder / "clips").is_dir() and any(map(_is_voice_table, _voice_tables(folder)))


def read_common_voice(folder: Path, read: Callable[[Path], list[Item]]) -> list[Item]:
    """List its splits. Clips in none of them join train, unless their speaker is in dev or test."""
    items, held_out = dict[str, Item](), set[str]()
    for path in filter(_is_voice_table, _voice_tables(folder)):
        split = SPLIT_NAMES.get(path.stem, "train")
        for item in read(path):
            speaker = item.columns["client_id"]
            if path.name in VOICE_SPLITS or speaker not in held_out:
                items.setdefault(
                    item.name, replace(item, split=split, columns={"speaker": speaker, **item.columns})
                )
            held_out |= set() if split == "train" else {speaker}
    return list(items.values())


def _voice_tables(folder: Path) -> list[Path]:
    return [folder / name for name in (*VOICE_SPLITS, *VOICE_OTHERS)]


def _is_voice_table(path: Path) -> bool:
    """A small language has empty ones."""
    with suppress(InputError):
        return bool(table_start(path, ["path", "client_id"]).rows)
    return False
