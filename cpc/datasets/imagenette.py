"""Write the manifest of Imagenette, ten easy classes of ImageNet."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import class_files, find_or_download, require
from encoders.errors import InputError

FOLDERS = {"full": "imagenette2", "320px": "imagenette2-320", "160px": "imagenette2-160"}
CLASSES = {
    "n01440764": "tench",
    "n02102040": "English springer",
    "n02979186": "cassette player",
    "n03000684": "chain saw",
    "n03028079": "church",
    "n03394916": "French horn",
    "n03417042": "garbage truck",
    "n03425413": "gas pump",
    "n03445777": "golf ball",
    "n03888257": "parachute",
}


@dataclass(frozen=True)
class _ImagenetteOptions(DownloadOptions):
    size: Literal["full", "320px", "160px"] | None = None
    """Which copy. The default is the one in ROOT, or 320px for a download."""


def _list_rows(options: _ImagenetteOptions) -> Iterator[Row]:
    size = options.size or "320px"

    def fetch(folder: Path) -> None:
        from torchvision.datasets import Imagenette

        Imagenette(folder, size=size, download=True)

    places = [FOLDERS[size]] if options.size else ["imagenette2*", FOLDERS[size]]
    folder = find_or_download(options, places, "train/n0*", fetch)
    for split in ("train", "val"):
        for path, wnid in class_files(require(folder / split)):
            if wnid not in CLASSES:
                raise InputError(
                    f"{path.parent} is not a class of Imagenette. Use cpc dataset imagenet for other subsets."
                )
            yield path, {"split": split, "label": CLASSES[wnid], "wnid": wnid}


DATA_SET = DataSet(_ImagenetteOptions, _list_rows, {"train": 9_469, "val": 3_925})
