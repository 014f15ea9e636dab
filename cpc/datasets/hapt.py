"""Write each recording of UCI HAPT as a table with a label for each row, and a manifest."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import EXTRACT_AGAIN, check_count, files, find_or_download, read_lines
from cpc.datasets.writing import write_table
from encoders.errors import InputError

URL = (
    "https://archive.ics.uci.edu/static/public/341/"
    "smartphone+based+recognition+of+human+activities+and+postural+transitions.zip"
)
SHA256 = "4ac4ae064227c07045a99551876b54d204837e995e298b6488559e209b3deb09"
RATE, RECORDINGS = 50, 61
SIGNALS = [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]


def _fetch(folder: Path) -> None:
    from torch.hub import download_url_to_file

    download_url_to_file(URL, str(folder / "hapt.zip"), SHA256)
    shutil.unpack_archive(folder / "hapt.zip", folder / "HAPT")


def _read_numbers(path: Path, columns: int, kind: type) -> np.ndarray:
    try:
        rows = [line.split() for line in read_lines(path)]
        return np.array(rows, kind).reshape(max(1, len(rows)), columns)
    except ValueError:
        raise InputError(f"{path} must have {columns} numbers on every line. {EXTRACT_AGAIN}") from None


def _read_recording(acc: Path, stretches: np.ndarray, names: dict[str, str]) -> pd.DataFrame:
    """`stretches` has an activity, and its first and last sample, counted from 1."""
    sensors = [_read_numbers(path, 3, float) for path in (acc, acc.with_name(f"gyro{acc.name[3:]}"))]
    labels = np.full(len(sensors[0]), "", object)
    if len(sensors[1]) != len(labels) or (stretches[:, 2] > len(labels)).any():
        raise InputError(f"{acc} does not fit its gyro file or labels.txt in length. {EXTRACT_AGAIN}")
    for activity, first, last in stretches:
        labels[first - 1 : last] = names.get(str(activity), str(activity))
    table = pd.DataFrame(np.hstack(sensors), pd.Index(np.arange(len(labels)) / RATE, name="seconds"), SIGNALS)
    return table.assign(label=labels)


def _list_rows(options: DownloadOptions) -> Iterator[Row]:
    folder = find_or_download(options, ("HAPT*", "HAPT"), "RawData", _fetch)
    names = {line.split()[0]: line.split()[-1] for line in read_lines(folder / "activity_labels.txt")}
    tested = _read_numbers(folder / "Test" / "subject_id_test.txt", 1, int)
    stretches, found = _read_numbers(folder / "RawData" / "labels.txt", 5, int), 0
    for stem, path in files(folder / "RawData", (".txt",)).items():
        if match := re.fullmatch(r"acc_(exp(\d+)_user(\d+))", stem):
            table = _read_recording(path, stretches[stretches[:, 0] == int(match[2]), 2:], names)
            written = write_table(options, f"hapt-tables/{match[1]}.csv", table.to_csv(lineterminator="\n"))
            split, found = "test" if int(match[3]) in tested else "train", found + 1
            yield written, {"split": split, "label": "", "subject": match[3]}
    check_count("RawData", found, RECORDINGS, "recording")


DATA_SET = DataSet(DownloadOptions, _list_rows, {}, "--group subject")
