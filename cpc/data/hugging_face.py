"""The Datasets of Hugging Face's library. Each is written once as Parquet, and then read like any other."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from encoders.errors import InputError
from encoders.kinds import split_in

log = logging.getLogger(__name__)

FOLDER, ROWS_A_GROUP, MAX_STREAMED_ROWS = "datasets", 100, 10_000_000


def is_hugging_face(value: object) -> bool:
    """Say whether a value is one of that library's Datasets or DatasetDicts, without importing it."""
    modules = ("datasets.arrow_dataset", "datasets.iterable_dataset", "datasets.dataset_dict")
    return any(kind.__module__ in modules for kind in type(value).__mro__)


def with_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each such Dataset among the settings by the folder that it is written to."""
    cache_dir = settings.get("cache_dir")
    return {
        name: as_folder(value, cache_dir and Path(cache_dir)) if is_hugging_face(value) else value
        for name, value in settings.items()
    }


def as_folder(dataset: Any, cache_dir: Path | None, most_rows: int | None = None) -> Path:
    """Write a Dataset below the cache, unless it is there. A stream is read up to `most_rows`."""
    from cpc.data.cache_files import cache_folder, cache_name  # Not for --help.

    (parent := cache_folder(cache_dir) / FOLDER).mkdir(exist_ok=True)
    parts = dict(dataset) if isinstance(dataset, dict) else {"train": dataset}
    if any(getattr(each, "format", {}).get("type") == "custom" for each in parts.values()):
        raise InputError("The Dataset has a transform, which would be ignored. Apply it with `map` instead.")
    signs = [[str(name), getattr(each, "_fingerprint", None)] for name, each in parts.items()]
    if all(sign for _, sign in signs) and (known := parent / cache_name(list(signs), [])).is_dir():
        return known
    with TemporaryDirectory(dir=parent) as temporary:
        (written := Path(temporary, "written")).mkdir()
        for number, (sign, part) in enumerate(zip(signs, parts.values(), strict=True)):
            path = written / f"{split_in(str(sign[0])) or 'train'}-{number}.parquet"
            _write(_tables(part, most_rows), path)
            if not sign[1]:  # A stream is known only by what it gave.
                with path.open("rb") as file:
                    sign[1] = hashlib.file_digest(file, "sha256").hexdigest()
        with suppress(OSError):  # It is there already, or another rank was quicker.
            written.rename(parent / cache_name(list(signs), []))
    return parent / cache_name(list(signs), [])


def _tables(dataset: Any, most_rows: int | None) -> Iterator[Any]:
    """Arrow's own rows, in which audio and images are still encoded."""
    is_stream, rows = not hasattr(dataset, "__len__"), 0
    for table in dataset.with_format("arrow").iter(ROWS_A_GROUP):
        if dataset.features:
            table = table.select(list(dataset.features)).cast(dataset.features.arrow_schema)
        # A stream's files may be remote. Those of any other Dataset stay where they are.
        yield import_module("datasets.table").embed_table_storage(table) if is_stream else table
        if is_stream and (rows := rows + len(table)) >= (most_rows or MAX_STREAMED_ROWS):
            if most_rows is None:
                raise InputError(
                    f"The stream has over {MAX_STREAMED_ROWS:,} rows, the limit. Use its `take`."
                )
            log.info("Read the first %s rows of the stream, which is enough for this run.", f"{rows:,}")
            return


def _write(tables: Iterator[Any], path: Path) -> None:
    import pyarrow.parquet

    from encoders.io.files import naming_failures

    if (first := next(tables, None)) is None:
        raise InputError("The Dataset has no rows.")
    with naming_failures(path), pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))
