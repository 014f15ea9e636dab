"""Find a data set's files or download them, and read the simple ones."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from cpc.datasets.description import DownloadOptions
from encoders.errors import InputError
from encoders.io.text import read_text
from encoders.messages import counted, one_line, some

log = logging.getLogger(__name__)

AUDIO, JPEG = (".flac", ".wav"), (".jpeg", ".jpg")
STAGING = ".download"
EXTRACT_AGAIN = "Download or extract the data set again."


def check_count(name: str, found: int, official: int, noun: str = "file") -> None:
    """Warn of another size than the official one, so that a part does not pass for the whole set."""
    if found != official:
        log.warning("%s has %s; the official one has %s.", name, counted(found, noun), f"{official:,}")


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    """List the visible folders within one, in order."""
    return [folder / entry.name for entry in _visible(folder) if entry.is_dir()]


def files(folder: Path, suffixes: Sequence[str]) -> dict[str, Path]:
    """Give the visible files by stem, in order. A converted copy beside its original counts once."""
    found: dict[str, Path] = {}
    for entry in _visible(folder):
        stem, dot, suffix = entry.name.rpartition(".")
        if dot + suffix.lower() in suffixes:
            found.setdefault(stem, folder / entry.name)
    return found


def class_files(folder: Path) -> Iterator[tuple[Path, str]]:
    """Yield each JPEG file in a folder of WordNet-id folders, with its id."""
    classes = [path for path in subfolders(folder) if re.fullmatch(r"n\d{8}", path.name)]
    if not classes:
        raise InputError(f"{folder} has no class folders such as n01440764. {EXTRACT_AGAIN}")
    for path in classes:
        if not (images := files(path, JPEG)):
            raise InputError(f"{path} holds no JPEG files. {EXTRACT_AGAIN}")
        yield from ((image, path.name) for image in images.values())


def read_lines(path: Path) -> list[str]:
    """Read the lines that are not blank."""
    return [line.strip() for line in read_text(require(path)).split("\n") if line.strip()]


def require(path: Path) -> Path:
    """Give a path of the data set back, or refuse it if it is missing."""
    if not path.exists():
        raise InputError(f"{path} is missing. {EXTRACT_AGAIN}")
    return path


def find(root: Path, places: Sequence[str], marker: str) -> Path | None:
    """Give the first of `root` and its `places` that holds `marker`. Both are glob patterns."""
    for place in ("", *places):
        folders = sorted(root.glob(place)) if place else [root]
        found = [path for path in folders if any(file.name[0] != "." for file in path.glob(marker))]
        if len(found) > 1:
            raise InputError(f"{root} holds several copies: {some(found)}. Give one of them as ROOT.")
        if found:
            return found[0]
    return None


def not_found(root: Path, wanted: str, remedy: str = "add --download") -> InputError:
    """Make the complaint about a ROOT that lacks the data set."""
    cause = f"holds no {wanted}" if root.exists() else "does not exist"
    return InputError(f"{root} {cause}. Give the folder of the extracted data set, or {remedy}.")


def download(root: Path, folder: str, fetch: Callable[[Path], object], target: Path | None = None) -> Path:
    """Have `fetch` create `folder` in a hidden place, then move it to `target`, by default in `root`.

    The libraries' downloaders take any existing folder for a whole one, even if its extraction was cut short.
    """
    staging, target = root / STAGING, target or root / folder
    staging.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(staging / folder, ignore_errors=True)
    try:
        fetch(staging)
        entries = list((staging / folder).iterdir())
    except Exception as error:  # Network, checksum and archive errors share no narrower base.
        raise InputError(
            f"The download into {root} failed: {one_line(error)}. "
            "Check the connection and the free space and try again, or extract the data set there yourself."
        ) from None
    if target.exists():
        for entry in entries:
            if not (target / entry.name).exists():
                shutil.move(entry, target)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging / folder, target)
    shutil.rmtree(staging)
    return target


def find_or_download(
    options: DownloadOptions, places: Sequence[str], marker: str, fetch: Callable[[Path], object]
) -> Path:
    """Give the folder that holds `marker`. `fetch` creates the last of `places` within its argument."""
    if found := find(options.folder, places, marker):
        return found
    if not options.download:
        raise not_found(options.folder, f"{marker}, by itself or in {places[-1]}")
    return download(options.folder, places[-1], fetch)


def map_records(path: Path, size: int) -> np.ndarray:
    """Map a file of fixed-size records as bytes (records, size), read only when they are used."""
    length = require(path).stat().st_size
    if not length or length % size:
        raise InputError(
            f"{path} is truncated: {length:,} bytes is not one or more records of {size:,}. {EXTRACT_AGAIN}"
        )
    return np.memmap(path, np.uint8, "r").reshape(-1, size)


def name_labels(
    source: Path, ids: np.ndarray, names: Sequence[str], images: int, first: int = 0
) -> list[str]:
    """Give the class name of each id, where `first` is the id of `names[0]`."""
    if len(ids) != images:
        raise InputError(
            f"{source} has {counted(len(ids), 'label')} for {counted(images, 'image')}. {EXTRACT_AGAIN}"
        )
    by_id = dict(enumerate(names, first))
    if unknown := set(ids.tolist()) - by_id.keys():
        raise InputError(f"{source} has labels that name no class: {some(sorted(unknown))}. {EXTRACT_AGAIN}")
    return [by_id[number] for number in ids.tolist()]
