"""Tell the kind of input from its files' names, or else from a look into the largest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cpc.config.peek import kind_of_file
from cpc.data.folders import suffix, visible_folders
from cpc.data.tables import is_manifest, read_table
from encoders.errors import InputError
from encoders.io.tables.reading import Reading
from encoders.kinds import AUDIO_SUFFIXES, IMAGE_SUFFIXES, TOKEN_SUFFIXES, Kind
from encoders.messages import counted

# An album's cover does not make a folder of music ambiguous.
CLEAR_MAJORITY = 0.8


def detect_kind(paths: Sequence[Path], reading: Reading) -> Kind:
    """Detect the kind of the data. If nothing tells, it is audio, which may go by any name."""
    found: Counter[str] = Counter()
    largest: tuple[int, Path | None] = (-1, None)
    for folder, name in (each for path in paths for each in _files(path.expanduser(), reading.encoding)):
        found[own := suffix(name)] += 1
        if own in TOKEN_SUFFIXES:
            with suppress(OSError):
                if (size := (folder / name).stat().st_size) > largest[0] and not is_manifest(folder / name):
                    largest = size, folder / name
    audio, images = (sum(found[each] for each in known) for known in (AUDIO_SUFFIXES, IMAGE_SUFFIXES))
    # Transcripts lie beside audio, but so may a few plots beside many tables.
    if largest[1] is not None and 4 * (audio + images) < sum(found[each] for each in TOKEN_SUFFIXES):
        return kind_of_file(largest[1], reading)
    if max(audio, images) < CLEAR_MAJORITY * (audio + images):
        raise InputError(
            f"--data holds {counted(audio, 'audio file')} and {counted(images, 'image')}. "
            "Choose with --kind audio or --kind image."
        )
    return "image" if images > audio else "audio"


def _files(path: Path, encoding: str | None) -> Iterator[tuple[Path, str]]:
    if path.is_dir():
        yield from ((folder, name) for folder, names in visible_folders(path) for name in names)
    elif is_manifest(path):
        yield from (
            (path.parent, row["path"].replace("\\", "/")) for row in read_table(path, ["path"], encoding).rows
        )
    else:
        yield path.parent, path.name
