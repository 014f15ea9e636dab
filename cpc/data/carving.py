"""--carve by-name: a group's name alone decides whether it is held out, so new files move no old ones."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cpc.data.config import DataConfig
from encoders.models.base import Model
from encoders.models.description import training_settings

Roots = dict[str, str]
"""For each folder of --data, what stands for it in a name. So a set that is moved keeps its splits."""

# 2**64 over the golden ratio. Its multiples spread as evenly as any can, however many are taken.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def carving_roots(config: DataConfig, model: Model) -> Roots | None:
    """Give the roots of names, or None if the model's splits are carved evenly.

    Those of its run come first, so that any manifest of the same files gets the splits that pretraining had.
    """
    if not config.data or model.spec.carve == "evenly":
        return None
    roots = Roots()
    for data in (training_settings(model.origin).get("data") or (), config.data):
        paths = (Path(os.path.abspath(Path(each).expanduser())) for each in data)  # noqa: PTH100
        folders = dict.fromkeys(path if path.is_dir() else path.parent for path in paths)
        for number, folder in enumerate(folders):
            # The paths of a manifest have its folder's links resolved.
            for spelling in (folder, folder.resolve()):
                roots.setdefault(os.path.join(spelling, ""), f"{folder.name}/" * (number > 0))  # noqa: PTH118
    return roots


def places_by_name(groups: Sequence[str], roots: Roots) -> np.ndarray:
    """Give each group a fixed place from 0 to 1. Names that differ in a last number spread evenly."""
    stems, numbers = np.empty(len(groups), np.uint64), np.empty(len(groups), np.uint64)
    folders = dict[str, int]()
    for index, group in enumerate(groups):
        folder, slash, name = group.rpartition(os.sep)
        if (start := folders.get(folder)) is None:
            start = folders[folder] = zlib.crc32(os.fsencode(_below_root(folder + slash, roots)))
        name = name.rpartition(".")[0] if slash and ":" not in name and "." in name else name
        stem = name.rstrip("0123456789")
        stems[index] = zlib.crc32(stem.encode(errors="replace"), start)
        numbers[index] = int(name[len(stem) :][-15:] or 0)
    for _ in range(2):  # A checksum is linear, so like names have like ones until their bits are mixed.
        stems *= GOLDEN
        stems ^= stems >> np.uint64(29)
    return ((stems + numbers) * GOLDEN >> np.uint64(11)) / 2.0**53


def _below_root(folder: str, roots: Roots) -> str:
    root = next((root for root in roots if folder.startswith(root)), None)
    if root is None:  # A manifest may list files from anywhere.
        return "/".join(folder.split(os.sep)[-3:])  # noqa: PTH206
    return roots[root] + folder.removeprefix(root).replace(os.sep, "/")
