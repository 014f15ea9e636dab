"""Write the manifest of the Free Spoken Digit Dataset. Takes 0 to 4 are its official test."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import AUDIO, files, find_or_download
from encoders.errors import InputError

URL = "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/refs/tags/v1.0.10.zip"
PLACES = ("recordings", "*/recordings", "free-spoken-digit-dataset-1.0.10/recordings")
TEST_TAKES = 5


def _fetch(folder: Path) -> None:
    from torch.hub import download_url_to_file

    download_url_to_file(URL, str(folder / "fsdd.zip"))
    shutil.unpack_archive(folder / "fsdd.zip", folder)


def _list_rows(options: DownloadOptions) -> Iterator[Row]:
    folder = find_or_download(options, PLACES, "[0-9]_*_[0-9]*", _fetch)
    for stem, path in files(folder, AUDIO).items():
        if not (match := re.fullmatch(r"(\d)_(.+)_(\d+)", stem)):
            raise InputError(f"{path} is not named DIGIT_SPEAKER_TAKE, like 7_theo_32. Rename or move it.")
        digit, speaker, take = match.groups()
        yield (
            path,
            {"split": "test" if int(take) < TEST_TAKES else "train", "label": digit, "speaker": speaker},
        )


DATA_SET = DataSet(DownloadOptions, _list_rows, {"train": 2_700, "test": 300})
