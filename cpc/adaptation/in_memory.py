"""Arrays and tables in place of files. They are written out for a moment, and then read like any others."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from cpc.data.config import DataConfig
from cpc.modalities.source import Source, open_source
from encoders.errors import InputError
from encoders.io.arrays import as_text
from encoders.io.tables.sheet import as_sheet
from encoders.messages import counted
from encoders.models.base import Model

COLUMNS = {"labels": "label", "groups": "group"}
HOLD_DATA = ("data", "unlabelled")


@contextmanager
def on_disk(
    settings: Mapping[str, Any], model: Callable[[], Model]
) -> Iterator[tuple[dict[str, Any], Callable[[str], str]]]:
    """Give the settings with paths in place of all that is in memory, and what names those items again."""
    settings = dict(settings)
    rate = settings.pop("sample_rate", None)
    columns = {COLUMNS[name]: list(own) for name in COLUMNS if (own := settings.pop(name, None)) is not None}
    held = [name for name in HOLD_DATA if not _are_paths(settings.get(name, ()))]
    if rate is not None and not held:
        raise InputError("`sample_rate` is for arrays. A file tells its own.")
    if not (held or columns or isinstance(settings.get("segments"), pd.DataFrame)):
        yield settings, str
        return
    with TemporaryDirectory() as place:
        folder, source = Path(place).resolve(), open_source(model(), DataConfig())
        for name in dict.fromkeys([*["data"] * bool(columns), *held]):
            (folder / name).mkdir()
            settings[name] = _written(source, settings.get(name, ()), folder / name, rate)
        if isinstance(marks := settings.get("segments"), pd.DataFrame):
            settings["segments"] = _marks_file(marks, settings.get("data", ()), folder / "marks.csv")
        if columns:
            settings["data"] = _manifest(settings["data"], columns, folder / "manifest.jsonl")
            settings |= {"group": "group"} if "group" in columns else {}
        pattern = re.compile(re.escape(f"{folder}{os.sep}") + r"\w+.(\d+)\.\w+")
        try:
            yield settings | {"cache_dir": folder / "cache"}, lambda name: pattern.sub(r"\1", name)
        except InputError as error:
            raise InputError(pattern.sub(r"item \1", error.with_flags)) from None


def _are_paths(given: Any) -> bool:
    listed = given if isinstance(given, list | tuple) else [given]
    return all(isinstance(each, str | os.PathLike) for each in listed)


def _written(source: Source, given: Any, folder: Path, rate: float | None) -> list[Path]:
    is_array = hasattr(given, "ndim") and not isinstance(given, pd.DataFrame)
    holds_objects = is_array and getattr(given.dtype, "kind", "") == "O"
    is_list = isinstance(given, list | tuple) or holds_objects or (is_array and source.holds_several(given))
    paths = []
    for number, each in enumerate(given if is_list else [given]):
        try:
            if isinstance(each, str | os.PathLike):
                paths.append(Path(each).expanduser().absolute())
            elif isinstance(each, pd.DataFrame) and rate is None:
                paths.append(folder / f"{number}.parquet")
                as_sheet(each, "the table").cells.to_parquet(paths[-1], index=False)
            else:
                paths.append(source.write(each, folder / str(number), rate))
        except InputError as error:
            raise InputError(f"Item {number} of `{folder.name}`: {error.with_flags.rstrip('.')}.") from None
    return paths


def _manifest(paths: Sequence[Path], columns: Mapping[str, Sequence[Any]], file: Path) -> Path:
    for name, cells in columns.items():
        if len(cells) != len(paths):
            raise InputError(f"`data` holds {counted(len(paths), 'item')}, but `{name}s` has {len(cells):,}.")
    rows = [
        {"path": os.fspath(path)} | {name: _cell(cells[number]) for name, cells in columns.items()}
        for number, path in enumerate(paths)
    ]
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return file


def _cell(value: Any) -> str | list[str]:
    if isinstance(value, list | tuple | set):
        return sorted(map(as_text, value))
    if np.size(value := np.asarray(value)) != 1:
        raise InputError("Give each item's label as a name or a number, or as a list of several names.")
    return "" if pd.isna(value := value.item()) else as_text(value)


def _marks_file(marks: pd.DataFrame, data: Any, file: Path) -> Path:
    """Its `path` may be an item's number, or missing if there is only one."""
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if "path" not in marks and len(paths) != 1:
        raise InputError("`segments` needs the column path, with the file or the number of each mark's item.")
    known = {str(number): str(Path(path).absolute()) for number, path in enumerate(paths)}
    names = marks["path"] if "path" in marks else ["0"] * len(marks)
    marks.assign(path=[known.get(str(name), str(name)) for name in names]).to_csv(file, index=False)
    return file
