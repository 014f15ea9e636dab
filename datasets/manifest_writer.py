"""What the data set scripts share: flags, finding or downloading the files, and writing the manifest."""

import filecmp
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
import tyro
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# The scripts take these names from here, so that the line above has always run first.
from cpc.data.tables import read_table  # noqa: F401
from encoders.errors import InputError
from encoders.io.text import read_text
from encoders.messages import counted, some

AUDIO, JPEG = (".flac", ".wav"), (".jpeg", ".jpg")
SPLITS = ("train", "val", "test")
STAGING = ".download"
EXTRACT_AGAIN = "Download or extract the data set again."
# A manifest's reader splits at tabs and line ends, takes a backslash for a slash, and decodes UTF-8.
UNWRITABLE = re.compile(r"[\t\r\n\\\ud800-\udfff]")

Row = tuple[Path, Mapping[str, str]]
"""A file and its cells: `split`, `label`, then the data set's own columns, in the same order in every row."""


@dataclass(frozen=True)
class Options:
    root: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="ROOT")]
    """The data set's folder, or its parent."""
    out: Path | None = None
    """The manifest to write. The default is ROOT/manifest.tsv."""
    overwrite: bool = False
    """Replace files from an earlier run that differ."""

    @property
    def folder(self) -> Path:
        return self.root.expanduser().resolve()

    @property
    def manifest(self) -> Path:
        return (self.out or self.root / "manifest.tsv").expanduser()


@dataclass(frozen=True)
class DownloadOptions(Options):
    download: bool = False
    """Download the data set into ROOT, unless it is there."""


def warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def check_count(name: str, found: int, official: int, noun: str = "file") -> None:
    """A subset is usable, but an extraction that stopped early must not pass for the whole set."""
    if found != official:
        warn(f"{name} has {counted(found, noun)}; the official one has {official:,}.")


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _visible(folder) if entry.is_dir()]


def files(folder: Path, suffixes: Sequence[str]) -> dict[str, Path]:
    """The visible files by stem, in order. A converted copy beside its original counts once."""
    found: dict[str, Path] = {}
    for entry in _visible(folder):
        stem, dot, suffix = entry.name.rpartition(".")
        if dot + suffix.lower() in suffixes:
            found.setdefault(stem, folder / entry.name)
    return found


def class_files(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each JPEG file in a folder of WordNet-id folders, with its id."""
    classes = [path for path in subfolders(folder) if re.fullmatch(r"n\d{8}", path.name)]
    if not classes:
        raise InputError(f"{folder} has no class folders such as n01440764. {EXTRACT_AGAIN}")
    for path in classes:
        if not (images := files(path, JPEG)):
            raise InputError(f"{path} holds no JPEG files. {EXTRACT_AGAIN}")
        yield from ((image, path.name) for image in images.values())


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(require(path)).split("\n") if line.strip()]


def require(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} is missing. {EXTRACT_AGAIN}")
    return path


def find(root: Path, places: Sequence[str], marker: str) -> Path | None:
    """The first of `root` and its `places` that holds `marker`. Both are glob patterns."""
    for place in ("", *places):
        folders = sorted(root.glob(place)) if place else [root]
        found = [path for path in folders if any(file.name[0] != "." for file in path.glob(marker))]
        if len(found) > 1:
            raise InputError(f"{root} holds several copies: {some(found)}. Give one of them as ROOT.")
        if found:
            return found[0]
    return None


def not_found(root: Path, wanted: str, remedy: str = "add --download") -> InputError:
    cause = f"holds no {wanted}" if root.exists() else "does not exist"
    return InputError(f"{root} {cause}. Give the folder of the extracted data set, or {remedy}.")


def download(root: Path, folder: str, fetch: Callable[[Path], object], target: Path | None = None) -> Path:
    """Have `fetch` create `folder` in a hidden place, then move it to `target`, by default in `root`.

    The libraries' downloaders take any existing folder for a whole one, even if its extraction was cut short.
    """
    staging, target = root / STAGING, target or root / folder
    staging.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(staging / folder, ignore_errors=True)
    try:
        fetch(staging)
        entries = list((staging / folder).iterdir())
    except Exception as error:  # Network, checksum and archive errors share no narrower base.
        raise InputError(
            f"The download into {root} failed: {' '.join(str(error).split()).rstrip('.')}. "
            "Check the connection and the free space and try again, or extract the data set there yourself."
        ) from None
    if target.exists():
        for entry in entries:
            if not (target / entry.name).exists():
                shutil.move(entry, target)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging / folder, target)
    shutil.rmtree(staging)
    return target


def find_or_download(
    options: DownloadOptions, places: Sequence[str], marker: str, fetch: Callable[[Path], object]
) -> Path:
    """The folder that holds `marker`. `fetch` creates the last of `places` in the folder that it is given."""
    if found := find(options.folder, places, marker):
        return found
    if not options.download:
        raise not_found(options.folder, f"{marker}, by itself or in {places[-1]}")
    return download(options.folder, places[-1], fetch)


def map_records(path: Path, size: int) -> np.ndarray:
    """A file of fixed-size records as bytes (records, size), read only when they are used."""
    length = require(path).stat().st_size
    if not length or length % size:
        raise InputError(
            f"{path} is truncated: {length:,} bytes is not one or more records of {size:,}. {EXTRACT_AGAIN}"
        )
    return np.memmap(path, np.uint8, "r").reshape(-1, size)


def name_labels(
    source: Path, ids: np.ndarray, names: Sequence[str], images: int, first: int = 0
) -> list[str]:
    """The class name of each id, where `first` is the id of `names[0]`."""
    if len(ids) != images:
        raise InputError(
            f"{source} has {counted(len(ids), 'label')} for {counted(images, 'image')}. {EXTRACT_AGAIN}"
        )
    by_id = dict(enumerate(names, first))
    if unknown := set(ids.tolist()) - by_id.keys():
        raise InputError(f"{source} has labels that name no class: {some(sorted(unknown))}. {EXTRACT_AGAIN}")
    return [by_id[number] for number in ids.tolist()]


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """A hidden name beside `path`, so that an interrupted write never leaves half a file."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _differs(path: Path) -> InputError:
    return InputError(f"{path} exists and differs. Add --overwrite to replace it, or choose another --out.")


def _holds(path: Path, pixels: np.ndarray) -> bool:
    try:
        with Image.open(path) as image:
            return np.array_equal(np.asarray(image), pixels)
    except OSError:
        return False


def write_table(options: Options, name: str, text: str) -> Path:
    """Beside the manifest. An equal file is left alone, which keeps the trainer's cache valid."""
    path, content = options.manifest.parent.resolve() / name, text.encode()
    if not (path.exists() and path.read_bytes() == content):
        if path.exists() and not options.overwrite:
            raise _differs(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with _draft(path) as draft:
            draft.write_bytes(content)
            draft.replace(path)
    return path


def png_rows(
    options: Options, name: str, split: str, images: np.ndarray, labels: Sequence[str]
) -> Iterator[Row]:
    """Write `images` (count, height, width[, 3]) into the folder `name` beside the manifest."""
    folder = options.manifest.parent.resolve() / name
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Writing {counted(len(images), 'image')} to {folder}", file=sys.stderr)
    for index, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / f"{index:05}.png"
        # Leaving equal files alone resumes an interrupted run, and keeps the trainer's cache valid.
        if not _holds(path, pixels):
            if path.exists() and not options.overwrite:
                raise _differs(path)
            with _draft(path) as draft:
                Image.fromarray(np.ascontiguousarray(pixels)).save(draft, "PNG")
                draft.replace(path)
        yield path, {"split": split, "label": label}


def _lines(rows: Iterable[Row], base: Path, counts: Counter[str]) -> Iterator[str]:
    @cache
    def prefix(folder: str) -> str:
        try:
            relative = Path(os.path.relpath(folder, base))
        except ValueError:  # Windows has no relative path to another drive.
            relative = Path(folder)
        return f"{relative.as_posix()}/" if relative.parts else ""

    for path, cells in rows:
        if not counts:
            yield "\t".join(["path", *cells]) + "\n"
        folder, name = os.path.split(path)
        line = [prefix(folder) + name, *cells.values()]
        if UNWRITABLE.search("".join(line)):
            raise InputError(f"{str(path)!r} has a character that a manifest cannot hold. Rename it.")
        counts[cells["split"]] += 1
        yield "\t".join(line) + "\n"


def write_manifest(options: Options, rows: Iterable[Row]) -> Counter[str]:
    """Stream the rows into the manifest, and count them by split."""
    manifest, counts = options.manifest, Counter[str]()
    lines = _lines(rows, manifest.parent.resolve(), counts)
    # Asking for the header first reports a wrong ROOT before any folder is created.
    if (header := next(lines, None)) is None:
        raise InputError(f"{options.folder} holds none of the data set's files. {EXTRACT_AGAIN}")
    manifest.parent.mkdir(parents=True, exist_ok=True)
    with _draft(manifest) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(header)
            file.writelines(lines)
        if not (manifest.exists() and filecmp.cmp(draft, manifest, shallow=False)):
            if manifest.exists() and not options.overwrite:
                raise _differs(manifest)
            draft.replace(manifest)
    return counts


Flags = TypeVar("Flags", bound=Options)


def run(
    description: str | None,
    flags: type[Flags],
    list_rows: Callable[[Flags], Iterable[Row]],
    official: Mapping[str, int],
    training_flags: str = "",
) -> int:
    """Be a script's command line, and return its exit status. `official` is each split's full size."""
    options = tyro.cli(flags, description=description, config=(tyro.conf.FlagCreatePairsOff,))
    try:
        if options.folder.is_file():
            raise InputError(
                f"{options.root} is a file. Extract it if it is an archive, and give the folder."
            )
        if options.manifest.suffix.lower() != ".tsv" or options.manifest.is_dir():
            raise InputError(f"--out must name a .tsv file, not {options.manifest}.")
        counts = write_manifest(options, list_rows(options))
    except InputError as error:
        print(f"Error: {error.with_flags}", file=sys.stderr)
        return 2
    except OSError as error:
        print(
            f"Error: {error.filename or options.manifest}: {error.strerror or error}. "
            "Check the permissions and the free space, or write elsewhere with --out.",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to finish.", file=sys.stderr)
        return 130
    for split, size in official.items():
        check_count(f"The {split} split", counts[split], size)
    if not counts["train"]:
        warn("No row is in the train split, which pretraining and the probe both need.")
    rows = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS if counts[split])
    print(f"Rows of {options.manifest}: {rows}")
    data, name = shlex.quote(str(options.manifest)), Path(sys.argv[0]).stem
    if counts["train"]:
        print(f"Next: python train.py --data {data} --out runs/{name} {training_flags}".rstrip())
    return 0
