"""Kaldi's data folders. A command in wav.scp is never run."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cpc.data.folders import suffix
from cpc.data.items import Item
from cpc.data.manifest import locator, require_stretch
from cpc.data.tables import parse_seconds
from encoders.errors import InputError
from encoders.io.names import as_label
from encoders.io.text import read_text
from encoders.kinds import AUDIO_SUFFIXES

RECORDINGS_FILE = "wav.scp"
COLUMN_NAMES = {"spk": "speaker", "lang": "language"}
# Commands that only decode, resample or mix down the FILE, as we do ourselves.
_DECODERS = re.compile(
    r"cat FILE"
    r"|flac( -[cds]+| --(decode|stdout|silent))+ FILE"
    r"|sph2pipe( -f (wav|rif)| -p)* FILE"
    r"|sox( -t \w+)? FILE( -t \w+| -[rb] \d+k?| -c 1| -e [\w-]+)* -"
    r"|ffmpeg( -(v|loglevel) \w+| -y| -nostdin)* -i FILE"
    r"( -(f|ar|ab|acodec|v|loglevel) \w+| -ac 1)* (-|pipe:1?)"
)


def read_kaldi(folder: Path, encoding: str | None) -> list[Item]:
    """List the utterances, with a column for their text and for each file utt2NAME or spk2NAME."""

    def pairs(name: str) -> dict[str, str]:
        return {key: rest for _, key, rest in _lines(folder / name, encoding)}

    typed = {key: _file_in(rest, where) for where, key, rest in _lines(folder / RECORDINGS_FILE, encoding)}
    # Recipes run in the folder above data.
    locate = locator(folder, list(typed.values()), AUDIO_SUFFIXES, folder.absolute().parents[:3])
    files = {key: locate(path) for key, path in typed.items()}
    stretches: dict[str, tuple[str, float | None, float | None]] = {key: (key, None, None) for key in files}
    if (folder / "segments").exists():
        lines = _lines(folder / "segments", encoding)
        stretches = {key: _segment(rest, where, files) for where, key, rest in lines}
    if not stretches:
        raise InputError(f"{folder} lists no utterance. Check its {RECORDINGS_FILE} and segments.")
    tables = {"text": pairs("text")} if (folder / "text").is_file() else {}
    for path in sorted(folder.glob("utt2*")):
        if not path.suffix:
            tables[COLUMN_NAMES.get(path.name[4:], path.name[4:])] = pairs(path.name)
    for path in sorted(folder.glob("spk2*")):
        if not path.suffix and path.name != "spk2utt":
            own = pairs(path.name)
            tables[path.name[4:]] = {
                key: own.get(each, "") for key, each in tables.get("speaker", {}).items()
            }
    return [
        Item(
            files[recording],
            *("train", start, end),
            {"utterance": key} | {name: as_label(table.get(key, "")) for name, table in tables.items()},
        )
        for key, (recording, start, end) in stretches.items()
    ]


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[str, str, str]]:
    """Where each line is, its key and the rest."""
    keys = set()
    for number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if fields := line.split(None, 1):
            if fields[0] in keys:
                raise InputError(f"{path}, line {number} repeats {fields[0]}. Each id may have one line.")
            keys.add(fields[0])
            yield f"{path}, line {number}", fields[0], "".join(fields[1:]).strip()


def _file_in(entry: str, where: str) -> str:
    if re.search(r"\.ark:\d+$", entry) or not entry:
        raise InputError(
            f"{where} names no audio file, but {entry[:80]!r}. Archives are not read; list files."
        )
    if not entry.endswith("|"):
        return entry
    with suppress(ValueError):
        program, *words = shlex.split(entry[:-1])
        files = [word for word in words if suffix(word) in AUDIO_SUFFIXES | {".wv1", ".wv2", ".mp4"}]
        form = " ".join([Path(program).name, *("FILE" if word in files else word for word in words)])
        if len(files) == 1 and _DECODERS.fullmatch(form):
            return files[0]
    raise InputError(
        f"{where} is a command that does more than decode a file: {entry[:80]!r}. Commands are never run. "
        "Save its output as an audio file, and list that."
    )


def _segment(rest: str, where: str, files: dict[str, str]) -> tuple[str, float, float | None]:
    if len(fields := rest.split()) != 3:
        raise InputError(f"{where} should read `utterance recording start end`.")
    if fields[0] not in files:
        raise InputError(f"{where} names the recording {fields[0]}, which {RECORDINGS_FILE} lacks.")
    start = parse_seconds(fields[1], f"{where}: start")
    end = None if re.fullmatch(r"-1(\.0*)?", fields[2]) else parse_seconds(fields[2], f"{where}: end")
    require_stretch(lambda _: where, 0, start, end)
    return fields[0], start, end
