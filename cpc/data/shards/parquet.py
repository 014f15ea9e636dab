"""Parquet files whose rows hold audio or images, as Hugging Face writes them."""

import io
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from cpc.data.folders import suffix
from cpc.data.shards.members import BLOCK_BYTES, Listed, Shard
from cpc.data.tables import as_cell
from encoders.errors import InputError
from encoders.io.names import column_name
from encoders.io.tables.files import open_parquet
from encoders.kinds import SUFFIXES, Kind

MEDIA_KINDS: dict[str, Kind] = {"Audio": "audio", "Image": "image"}
MOST_LISTED_VALUES = 1000


def media_columns(path: Path) -> dict[str, Kind]:
    """Find the columns that hold files, and their kinds."""
    import pyarrow.types

    with open_parquet(path) as file:
        stated, found = _features(file.schema_arrow), dict[str, Kind]()
        for field in file.schema_arrow:
            inner = {each.name for each in field.type} if pyarrow.types.is_struct(field.type) else set()
            if "bytes" in inner or "binary" in str(field.type).partition("<")[0] or "sampling_rate" in inner:
                kind = MEDIA_KINDS.get(stated.get(field.name, {}).get("_type", ""))
                first = None if kind else next(file.iter_batches(16, columns=[field.name]), None)
                if kind := kind or (first and _kind_of(first.column(0).drop_null().to_pylist(), path)):
                    found[field.name] = kind
    return found


class ParquetShard(Shard):
    """Each row is a member, and its other columns are labels. Each row group is a stream."""

    def __init__(self, path: str, kind: Kind) -> None:
        super().__init__(path)
        self._kind, self._column = kind, ""

    def index(self) -> Iterator[Listed]:
        column = self._media_column()
        with open_parquet(Path(self.path)) as file:
            schema, first = file.schema_arrow, 0
            others = [field.name for field in schema if not _is_bulky(field.type)]
            has_paths = "path: " in str(schema.field(column).type)
            paths = file.read([f"{column}.path"]).flatten().column(0).to_pylist() if has_paths else []
            names = _member_names(paths or [None] * file.metadata.num_rows)
            classes = {name: _class_names(feature) for name, feature in _features(schema).items()}
            for stream in range(file.num_row_groups):
                rows, size, per_block = self._sizes(file, stream)
                table = file.read_row_group(stream, others)
                cells = {column_name(n): _cells(table.column(n).to_pylist(), classes.get(n)) for n in others}
                for row in range(rows):
                    own = {name: values[row] for name, values in cells.items()}
                    yield Listed(names[first + row], row % per_block, size, stream, row // per_block, own)
                first += rows

    def blocks(self, stream: int) -> Iterator[list[bytes]]:
        import pyarrow

        with open_parquet(Path(self.path)) as file:
            per_block, values = self._sizes(file, stream)[2], list[Any]()
            for batch in file.iter_batches(per_block, [stream], [self._media_column()], use_threads=False):
                values += batch.column(0).to_pylist()
                while len(values) >= per_block:
                    yield [_content(value, Path(self.path)) for value in values[:per_block]]
                    del values[:per_block]
                pyarrow.default_memory_pool().release_unused()
            yield [_content(value, Path(self.path)) for value in values]

    def _media_column(self) -> str:
        if not self._column:
            own = [name for name, kind in media_columns(Path(self.path)).items() if kind == self._kind]
            if not own:
                raise InputError(f"{self.path} has no column of {self._kind} files.")
            self._column = next((name for name in own if name.lower() == self._kind), own[0])
        return self._column

    def _sizes(self, file: Any, stream: int) -> tuple[int, int, int]:
        """A row group's rows, the bytes of an average one, and the rows of a block."""
        group = file.metadata.row_group(stream)
        size = max(1, group.total_byte_size // max(1, group.num_rows))
        return group.num_rows, size, max(1, BLOCK_BYTES // size)


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """What Hugging Face's datasets has noted about each column."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        noted = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: each if isinstance(each, dict) else {"feature": each[0]} for name, each in noted.items()
        }
    return {}


def _class_names(feature: dict[str, Any]) -> list[str] | None:
    inner = feature.get("feature", feature)
    return inner.get("names") if isinstance(inner, dict) else None


def _is_bulky(kind: Any) -> bool:
    """Files, and lists of numbers such as embeddings, are no labels."""
    text = str(kind)
    return "binary" in text or "struct" in text or ("list" in text and ("float" in text or "double" in text))


def _cells(values: list[Any], classes: list[str] | None) -> list[str]:
    def named(value: Any) -> Any:
        if isinstance(value, list):
            return [named(each) for each in value[:MOST_LISTED_VALUES]]
        if classes is None or not isinstance(value, int):
            return value
        return classes[value] if 0 <= value < len(classes) else None  # -1 is no label.

    return [as_cell(named(value)) for value in values]


def _member_names(paths: list[str | None]) -> list[str]:
    """A row is called by its file's name, with its number where that is missing or repeated."""
    names = [PurePosixPath((path or "").replace("\\", "/")).name.lstrip(".") for path in paths]
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{row:06}{'-' * bool(name)}{name}"
        for row, name in enumerate(names)
    ]


def _content(value: Any, shard: Path) -> bytes:
    """A row with nothing to read gives no bytes, and is then skipped as an empty file."""
    if not isinstance(value, dict):
        return value or b""
    if value.get("array") is not None:
        import soundfile

        with suppress(soundfile.SoundFileError, TypeError, ValueError):
            samples = np.array(value["array"], np.float32).T
            soundfile.write(wav := io.BytesIO(), samples, value["sampling_rate"], "FLOAT", format="WAV")
            return wav.getvalue()
    if not value.get("bytes") and os.path.isfile(beside := shard.parent / (value.get("path") or "")):  # noqa: PTH113
        return beside.read_bytes()
    return value.get("bytes") or b""


def _kind_of(values: list[Any], shard: Path) -> Kind | None:
    from PIL import Image

    for value in values:
        named = suffix(value.get("path") or "") if isinstance(value, dict) else ""
        if kind := next((kind for kind in MEDIA_KINDS.values() if named in SUFFIXES[kind]), None):
            return kind
        content = _content(value, shard)
        if content[:4] in (b"RIFF", b"fLaC", b"OggS", b"FORM", b"NIST") and content[8:12] != b"WEBP":
            return "audio"
        with suppress(Exception):  # Pillow raises many types on what is no image.
            from encoders.io.image_files import FORMATS

            if Image.open(io.BytesIO(content)).format in FORMATS:
                return "image"
        if content[:3] == b"ID3" or content[4:8] == b"ftyp" or content[:2] in (b"\xff\xfb", b"\xff\xf3"):
            return "audio"
    return None
