"""Write the manifest of LibriSpeech. The train-*, dev-* and test-* subsets give train, val and test."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import (
    AUDIO,
    EXTRACT_AGAIN,
    STAGING,
    check_count,
    download,
    files,
    not_found,
    read_lines,
    subfolders,
)
from encoders.errors import InputError

SPLITS = {"train": "train", "dev": "val", "test": "test"}
SUBSET = re.compile(r"(train|dev|test)-(clean|other)(-\d+)?")
UTTERANCES = {
    "train-clean-100": 28_539,
    "train-clean-360": 104_014,
    "train-other-500": 148_688,
    "dev-clean": 2_703,
    "dev-other": 2_864,
    "test-clean": 2_620,
    "test-other": 2_939,
}
DEFAULT_DOWNLOAD = ("train-clean-100", "dev-clean", "test-clean")


@dataclass(frozen=True)
class _LibriSpeechOptions(DownloadOptions):
    subsets: tuple[str, ...] = ()
    """The default is those in ROOT, or train-clean-100, dev-clean and test-clean for a download."""


def _fetch(subset: str, folder: Path) -> None:
    from torchaudio.datasets import LIBRISPEECH

    LIBRISPEECH(folder, subset, download=True)


def _subsets_in(folder: Path) -> list[str]:
    return (
        [path.name for path in subfolders(folder) if SUBSET.fullmatch(path.name)] if folder.is_dir() else []
    )


def _find_subsets(options: _LibriSpeechOptions) -> list[Path]:
    root = options.folder
    if (
        SUBSET.fullmatch(root.name)
        and set(options.subsets) <= {root.name}
        and any(root.glob("[0-9]*/[0-9]*"))
    ):
        return [root]
    corpus = root if _subsets_in(root) else root / "LibriSpeech"
    present = _subsets_in(corpus)
    # A download that stopped between two subsets must not pass for the user's choice of subsets.
    unfinished = options.download and (root / STAGING).exists()
    defaults = DEFAULT_DOWNLOAD if unfinished or not present else ()
    names = dict.fromkeys(options.subsets or (*present, *defaults))
    missing = [name for name in names if name not in present]
    if unknown := [name for name in missing if name not in UTTERANCES]:
        raise InputError(f"--subsets {unknown[0]} is not a subset. Choose from {', '.join(UTTERANCES)}.")
    for name in missing:
        if not options.download:
            raise not_found(root, f"{name}, by itself or in LibriSpeech")
        download(root, "LibriSpeech", partial(_fetch, name), corpus)
    return [corpus / name for name in sorted(names)]


def _read_sexes(path: Path) -> dict[str, str]:
    lines = read_lines(path) if path.exists() else []
    records = [line.split("|") for line in lines if line[0] != ";" and "|" in line]
    return {speaker.strip(): sex.strip() for speaker, sex, *_ in records}


def _list_rows(options: _LibriSpeechOptions) -> Iterator[Row]:
    for subset in _find_subsets(options):
        sexes, count = _read_sexes(subset.parent / "SPEAKERS.TXT"), 0
        for speaker in subfolders(subset):
            for chapter in subfolders(speaker):
                cells = {
                    "split": SPLITS[subset.name.partition("-")[0]],
                    "label": "",  # The splits share no speaker, so the speaker cannot be the class.
                    "speaker": speaker.name,
                    "chapter": chapter.name,
                    "sex": sexes.get(speaker.name, ""),
                    "subset": subset.name,
                }
                paths = files(chapter, AUDIO).values()
                count += len(paths)
                yield from ((path, cells) for path in paths)
        if not count:
            raise InputError(f"{subset} holds no SPEAKER/CHAPTER/*.flac files. {EXTRACT_AGAIN}")
        check_count(subset.name, count, UTTERANCES.get(subset.name, count))


DATA_SET = DataSet(_LibriSpeechOptions, _list_rows, {})
