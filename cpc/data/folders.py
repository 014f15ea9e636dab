"""List folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from encoders.errors import InputError


def visible_folders(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder from `folder` down with its files' names: in order, through links, none hidden."""
    visited = set()
    for root, folders, names in os.walk(folder, followlinks=True, onerror=_refuse_unreadable):
        visited.add(os.path.realpath(root))
        folders[:] = sorted(
            name for name in folders if name[0] != "." and os.path.realpath(Path(root, name)) not in visited
        )
        yield Path(root), sorted(name for name in names if name[0] != ".")


def visible_files(folder: Path) -> Iterator[Path]:
    """Yield the files of `visible_folders`."""
    return (root / name for root, names in visible_folders(folder) for name in names)


def suffix(name: str) -> str:
    """Give a name's suffix in lower case.

    For a million names, this is much quicker than making each a Path.
    """
    return os.path.splitext(name)[1].lower()  # noqa: PTH122


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}.")
