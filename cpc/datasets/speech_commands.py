"""Write the manifest of Speech Commands, split by its validation and testing lists."""

from collections.abc import Iterator
from pathlib import Path

from cpc.datasets.description import DataSet, DownloadOptions, Row
from cpc.datasets.finding import AUDIO, EXTRACT_AGAIN, files, find_or_download, read_lines, subfolders
from encoders.errors import InputError
from encoders.messages import some

PLACES = ("speech_commands*", "SpeechCommands/speech_commands*", "SpeechCommands/speech_commands_v0.02")
LISTS = {"val": "validation_list.txt", "test": "testing_list.txt"}


def _fetch(folder: Path) -> None:
    from torchaudio.datasets import SPEECHCOMMANDS

    SPEECHCOMMANDS(folder, "speech_commands_v0.02", download=True)


def _list_rows(options: DownloadOptions) -> Iterator[Row]:
    folder = find_or_download(options, PLACES, "*/*_nohash_*", _fetch)
    clips = {
        f"{word.name}/{stem}": path
        for word in subfolders(folder)
        if word.name != "_background_noise_"
        for stem, path in files(word, AUDIO).items()
    }
    held_out: dict[str, str] = {}
    for split, name in LISTS.items():
        listed = {line.replace("\\", "/").removesuffix(".wav") for line in read_lines(folder / name)}
        if not listed:
            raise InputError(f"{folder / name} is empty. {EXTRACT_AGAIN}")
        if absent := listed - clips.keys():
            raise InputError(
                f"{folder / name} lists missing clips: {some(sorted(absent), 3)}. {EXTRACT_AGAIN}"
            )
        if both := listed & held_out.keys():
            raise InputError(f"Both lists in {folder} have {some(sorted(both), 3)}. {EXTRACT_AGAIN}")
        held_out |= dict.fromkeys(listed, split)
    for clip, path in clips.items():
        speaker = path.stem.partition("_nohash_")[0]
        yield path, {"split": held_out.get(clip, "train"), "label": path.parent.name, "speaker": speaker}


DATA_SET = DataSet(DownloadOptions, _list_rows, {"train": 84_843, "val": 9_981, "test": 11_005})
