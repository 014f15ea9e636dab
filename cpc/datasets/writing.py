"""Write a data set's manifest, with any images or tables that must be converted for it."""

import filecmp
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from cpc.datasets.description import DataSet, Options, Row
from cpc.datasets.finding import EXTRACT_AGAIN, check_count
from encoders.errors import InputError
from encoders.io.files import replacing, write_atomically
from encoders.messages import counted

log = logging.getLogger(__name__)

# A manifest's reader splits at tabs and line ends, takes a backslash for a slash, and decodes UTF-8.
UNWRITABLE = re.compile(r"[\t\r\n\\\ud800-\udfff]")


def _differs(path: Path) -> InputError:
    return InputError(f"{path} exists and differs. Add --overwrite to replace it, or choose another --out.")


def _holds(path: Path, pixels: np.ndarray) -> bool:
    try:
        with Image.open(path) as image:
            return np.array_equal(np.asarray(image), pixels)
    except OSError:
        return False


def write_table(options: Options, name: str, text: str) -> Path:
    """Write a table beside the manifest. An equal file is left alone, which keeps the cache valid."""
    path, content = options.manifest.parent.resolve() / name, text.encode()
    if not (path.exists() and path.read_bytes() == content):
        if path.exists() and not options.overwrite:
            raise _differs(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    return path


def png_rows(
    options: Options, name: str, split: str, images: np.ndarray, labels: Sequence[str]
) -> Iterator[Row]:
    """Write `images` (count, height, width[, 3]) into the folder `name` beside the manifest."""
    folder = options.manifest.parent.resolve() / name
    folder.mkdir(parents=True, exist_ok=True)
    log.info("Writing %s to %s", counted(len(images), "image"), folder)
    for index, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / f"{index:05}.png"
        # Leaving equal files alone resumes an interrupted run, and keeps the trainer's cache valid.
        if not _holds(path, pixels):
            if path.exists() and not options.overwrite:
                raise _differs(path)
            with replacing(path, syncs=False) as file:
                Image.fromarray(np.ascontiguousarray(pixels)).save(file, "PNG")
        yield path, {"split": split, "label": label}


def _lines(rows: Iterable[Row], base: Path, counts: Counter[str]) -> Iterator[str]:
    @cache
    def prefix(folder: str) -> str:
        try:
            relative = Path(os.path.relpath(folder, base))
        except ValueError:  # Windows has no relative path to another drive.
            relative = Path(folder)
        return f"{relative.as_posix()}/" if relative.parts else ""

    for path, cells in rows:
        if not counts:
            yield "\t".join(["path", *cells]) + "\n"
        folder, name = os.path.split(path)
        line = [prefix(folder) + name, *cells.values()]
        if UNWRITABLE.search("".join(line)):
            raise InputError(f"{str(path)!r} has a character that a manifest cannot hold. Rename it.")
        counts[cells["split"]] += 1
        yield "\t".join(line) + "\n"


def _write_manifest(options: Options, rows: Iterable[Row]) -> Counter[str]:
    """Stream the rows into the manifest, and count them by split."""
    manifest, counts = options.manifest, Counter[str]()
    lines = _lines(rows, manifest.parent.resolve(), counts)
    # Asking for the header first reports a wrong ROOT before any folder is created.
    if (header := next(lines, None)) is None:
        raise InputError(f"{options.folder} holds none of the data set's files. {EXTRACT_AGAIN}")
    manifest.parent.mkdir(parents=True, exist_ok=True)
    draft = manifest.with_name(f".{manifest.name}.partial")  # It is compared before it takes the place.
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(header)
            file.writelines(lines)
        if not (manifest.exists() and filecmp.cmp(draft, manifest, shallow=False)):
            if manifest.exists() and not options.overwrite:
                raise _differs(manifest)
            draft.replace(manifest)
    finally:
        draft.unlink(missing_ok=True)
    return counts


def prepare(data_set: DataSet, options: Options) -> Counter[str]:
    """Write the manifest of a data set, and count its rows by split."""
    if options.folder.is_file():
        raise InputError(f"{options.root} is a file. Extract it if it is an archive, and give the folder.")
    if options.manifest.suffix.lower() != ".tsv" or options.manifest.is_dir():
        raise InputError(f"--out must name a .tsv file, not {options.manifest}.")
    try:
        counts = _write_manifest(options, data_set.list_rows(options))
    except OSError as error:
        raise InputError(
            f"{error.filename or options.manifest}: {error.strerror or error}. "
            "Check the permissions and the free space, or write elsewhere with --out."
        ) from None
    for split, size in data_set.official.items():
        check_count(f"The {split} split", counts[split], size)
    if not counts["train"]:
        log.warning("No row is in the train split, which pretraining and the probe both need.")
    return counts
