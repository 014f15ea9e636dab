"""Tell the kind of input from its files' names, or else from a look into the largest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cpc.config.peek import kind_of_file
from cpc.data.columns import PATH, path_column
from cpc.data.folders import suffix, visible_folders
from cpc.data.kaldi import RECORDINGS_FILE
from cpc.data.manifest import is_manifest, locator
from cpc.data.shards.listing import is_shard_name, kinds_in_shard
from cpc.data.tables import read_table
from encoders.errors import InputError
from encoders.io.tables.reading import Reading
from encoders.kinds import ALL_SUFFIXES, AUDIO_SUFFIXES, IMAGE_SUFFIXES, RECORD_SUFFIXES, TOKEN_SUFFIXES, Kind
from encoders.messages import counted

# An album's cover does not make a folder of music ambiguous.
CLEAR_MAJORITY = 0.8
PEEKED_SHARDS = 3


def detect_kind(paths: Sequence[Path], reading: Reading) -> Kind:
    """Detect the kind of the data. If nothing tells, it is audio, which may go by any name."""
    found, tables, shards = Counter[str](), list[Path](), list[Path]()
    for folder, names in (each for path in paths for each in _files(path.expanduser(), reading.encoding)):
        found.update(own := Counter(map(suffix, names)))
        if not own.keys() <= AUDIO_SUFFIXES | IMAGE_SUFFIXES:
            tables += [folder / name for name in names if suffix(name) in TOKEN_SUFFIXES]
            shards += [folder / name for name in names if is_shard_name(name)]
            found[".wav"] += len(names) * (RECORDINGS_FILE in names)
    audio, images, records = (
        sum(found[each] for each in known) for known in (AUDIO_SUFFIXES, IMAGE_SUFFIXES, RECORD_SUFFIXES)
    )
    if audio + images <= len(shards) and (within := _kinds_in(shards)):
        audio, images = within["audio"], within["image"]
    elif records and 4 * records >= audio + images:
        return "series"
    # Transcripts lie beside audio, but so may a few plots beside many tables.
    elif 4 * (audio + images) < len(tables) and (largest := _largest_table(tables)):
        return kind_of_file(largest, reading)
    if max(audio, images) < CLEAR_MAJORITY * (audio + images):
        raise InputError(
            f"--data holds {counted(audio, 'audio file')} and {counted(images, 'image')}. "
            "Choose with --kind audio or --kind image."
        )
    return "image" if images > audio else "audio"


def _kinds_in(shards: Sequence[Path]) -> Counter[Kind]:
    for shard in shards[:PEEKED_SHARDS]:
        with suppress(InputError):  # It is named when it is read.
            if kinds := kinds_in_shard(shard):
                return kinds
    return Counter()


def _largest_table(tables: Sequence[Path]) -> Path | None:
    sizes = {path: path.stat().st_size for path in tables if path.is_file()}
    return next(
        (path for path in sorted(sizes, key=lambda path: -sizes[path]) if not is_manifest(path)), None
    )


def _files(path: Path, encoding: str | None) -> Iterator[tuple[Path, list[str]]]:
    if path.is_dir():
        yield from visible_folders(path)
    elif is_manifest(path):
        column = path_column(table := read_table(path, [PATH], encoding))
        cells = [row[column] for row in table.rows]
        yield Path(), list(map(locator(path.parent, cells, ALL_SUFFIXES), cells))
    else:
        yield path.parent, [path.name]
