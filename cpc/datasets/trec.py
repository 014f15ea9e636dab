"""Write the TREC questions as two tables with a manifest."""

import re
from collections.abc import Iterator
from pathlib import Path

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import EXTRACT_AGAIN, check_count, find_or_download, read_lines
from cpc.datasets.writing import write_table
from encoders.errors import InputError

URL = "https://cogcomp.seas.upenn.edu/Data/QA/QC"
FILES = {
    "train": ("train_5500.label", "073462e3fcefaae31e00edb1f18d2d02", 5452),
    "test": ("TREC_10.label", "323a3554401d86e650717e2d2f942589", 500),
}


def _fetch(folder: Path) -> None:
    from torchvision.datasets.utils import download_url

    for name, md5, _ in FILES.values():
        download_url(f"{URL}/{name}", folder / "trec", name, md5)


def _read_questions(path: Path) -> Iterator[str]:
    for line in read_lines(path):
        if not (match := re.fullmatch(r"([A-Z]+):(\w+) ([^\t]+)", line)):
            raise InputError(f"{path} has the line {line[:60]!r}, not CLASS:fine question. {EXTRACT_AGAIN}")
        yield f"{match[1]}\t{match[1]}:{match[2]}\t{match[3]}\n"


def _list_rows(options: DownloadOptions) -> Iterator[Row]:
    folder = find_or_download(options, ("original", "trec"), FILES["train"][0], _fetch)
    splits = {split: list(_read_questions(folder / name)) for split, (name, *_) in FILES.items()}
    for split, lines in splits.items():
        check_count(f"The {split} split", len(lines), FILES[split][2], "question")
        table = write_table(
            options, f"trec-tables/{split}.tsv", "".join(["label\tfine_label\ttext\n", *lines])
        )
        yield table, {"split": split, "label": ""}


DATA_SET = DataSet(DownloadOptions, _list_rows, {})
