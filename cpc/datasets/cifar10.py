"""Write CIFAR-10, in its Python or binary version, as PNG files with a manifest."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import find_or_download, map_records, name_labels, read_lines
from cpc.datasets.writing import png_rows
from encoders.errors import InputError

PLACES = ("cifar-10-batches-bin", "cifar-10-batches-py")
BATCHES = {"train": [f"data_batch_{number}.bin" for number in range(1, 6)], "test": ["test_batch.bin"]}


def _fetch(folder: Path) -> None:
    from torchvision.datasets import CIFAR10

    CIFAR10(folder, train=False, download=True)


def _read_python(folder: Path, split: str) -> tuple[np.ndarray, list[str]]:
    """These batches are pickles. torchvision opens them only if their checksums are the official ones."""
    from torchvision.datasets import CIFAR10

    class Batches(CIFAR10):
        base_folder = ""  # The folder may have any name.

    try:
        batches = Batches(folder, train=split == "train")
    except RuntimeError:
        raise InputError(
            f"A file in {folder} is missing or fails its checksum. Remove the folder and add --download."
        ) from None
    return batches.data, [batches.classes[target] for target in batches.targets]


def _read_binary(folder: Path, split: str) -> tuple[np.ndarray, list[str]]:
    """Each record is a label, then the red, green and blue planes."""
    records = np.concatenate([map_records(folder / name, 1 + 3 * 32 * 32) for name in BATCHES[split]])
    labels = name_labels(folder, records[:, 0], read_lines(folder / "batches.meta.txt"), len(records))
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def _list_rows(options: DownloadOptions) -> Iterator[Row]:
    folder = find_or_download(options, PLACES, "data_batch_*", _fetch)
    read = _read_binary if any(folder.glob("data_batch_*.bin")) else _read_python
    splits = {split: read(folder, split) for split in BATCHES}
    for split, (images, labels) in splits.items():
        yield from png_rows(options, f"cifar10-png/{split}", split, images, labels)


DATA_SET = DataSet(DownloadOptions, _list_rows, {"train": 50_000, "test": 10_000})
