"""Write STL-10 as PNG files with a manifest. Its unlabelled images join train with an empty label."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import find_or_download, map_records, name_labels, read_lines
from cpc.datasets.writing import png_rows

SIDE = 96


def _fetch(folder: Path) -> None:
    from torchvision.datasets import STL10

    STL10(folder, download=True)


def _read_part(folder: Path, part: str) -> tuple[np.ndarray, list[str]]:
    """Images (count, height, width, 3) and labels. The file holds each colour plane column by column."""
    planes = map_records(folder / f"{part}_X.bin", 3 * SIDE * SIDE).reshape(-1, 3, SIDE, SIDE)
    images = planes.transpose(0, 3, 2, 1)
    if part == "unlabeled":
        return images, [""] * len(images)
    source, names = folder / f"{part}_y.bin", read_lines(folder / "class_names.txt")
    return images, name_labels(source, map_records(source, 1)[:, 0], names, len(images), first=1)


def _list_rows(options: DownloadOptions) -> Iterator[Row]:
    folder = find_or_download(options, ["stl10_binary"], "train_X.bin", _fetch)
    parts = {part: _read_part(folder, part) for part in ("train", "unlabeled", "test")}
    for part, (images, labels) in parts.items():
        yield from png_rows(
            options, f"stl10-png/{part}", "test" if part == "test" else "train", images, labels
        )


DATA_SET = DataSet(DownloadOptions, _list_rows, {"train": 105_000, "test": 8_000})
