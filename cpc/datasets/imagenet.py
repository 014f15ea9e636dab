"""Write the manifest of an extracted ImageNet (ILSVRC 2012), from Kaggle or from image-net.org."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cpc.data.tables import read_table
from cpc.datasets.description import DataSet, Options, Row
from cpc.datasets.finding import (
    EXTRACT_AGAIN,
    JPEG,
    class_files,
    files,
    find,
    not_found,
    read_lines,
    require,
    subfolders,
)
from encoders.errors import InputError
from encoders.messages import counted, some

PLACES = (
    "CLS-LOC",
    "Data/CLS-LOC",
    "ILSVRC/Data/CLS-LOC",
    "*/ILSVRC/Data/CLS-LOC",
    "[Ii]mage[Nn]et",
    "ILSVRC2012",
)
SOLUTION, DEVKIT = "LOC_val_solution.csv", "ILSVRC2012_devkit_t12"


@dataclass(frozen=True)
class _ImageNetOptions(Options):
    labels: Path | None = None
    """LOC_val_solution.csv or the devkit's folder, if it is not beside the images."""


def _split_folders(root: Path) -> tuple[Path, Path]:
    for prefix in ("ILSVRC2012_img_", ""):
        if folder := find(root, PLACES, f"{prefix}train"):
            return folder / f"{prefix}train", require(folder / f"{prefix}val")
    raise not_found(
        root,
        "train, ILSVRC2012_img_train or ILSVRC/Data/CLS-LOC/train",
        "get it from Kaggle or image-net.org",
    )


def _find_labels(val: Path) -> Path:
    # Kaggle keeps its table above ILSVRC/Data/CLS-LOC.
    for folder in val.parents[: 4 if val.parent.name == "CLS-LOC" else 1]:
        for path in (folder / SOLUTION, folder / DEVKIT):
            if path.exists():
                return path
    raise InputError(
        f"The images in {val} need {SOLUTION} or the extracted {DEVKIT}. Give one with --labels."
    )


def _kaggle_labels(path: Path) -> dict[str, str]:
    labels: dict[str, str] = {}
    table = read_table(path, ["imageid", "predictionstring"])
    for index, row in enumerate(table.rows):
        if not row["predictionstring"] or row["imageid"] in labels:
            raise InputError(f"{table.where(index)} has no class, or repeats an image. {EXTRACT_AGAIN}")
        labels[row["imageid"]] = row["predictionstring"].split()[0]
    return labels


def _devkit_labels(devkit: Path) -> dict[str, str]:
    from scipy.io import loadmat

    data = devkit if (devkit / "meta.mat").exists() else devkit / "data"
    meta, truth = require(data / "meta.mat"), data / "ILSVRC2012_validation_ground_truth.txt"
    try:
        # The devkit numbers the classes in an order of its own, not by sorted WordNet id.
        synsets = loadmat(str(meta), squeeze_me=True)["synsets"]
        wnids = {str(int(synset["ILSVRC2012_ID"])): str(synset["WNID"]) for synset in synsets}
    except Exception as error:  # SciPy raises a different type for each kind of damage.
        raise InputError(f"{meta} is not the 2012 devkit's class table ({error}). {EXTRACT_AGAIN}") from None
    ids = read_lines(truth)
    if unknown := set(ids) - wnids.keys():
        raise InputError(f"{truth} has ids that meta.mat lacks: {some(sorted(unknown))}. {EXTRACT_AGAIN}")
    return {f"ILSVRC2012_val_{number:08}": wnids[line] for number, line in enumerate(ids, 1)}


def _label_val(val: Path, source: Path | None) -> list[tuple[Path, str]]:
    images = files(val, JPEG)
    if not images:
        if not subfolders(val):
            raise InputError(f"{val} holds no JPEG files. {EXTRACT_AGAIN}")
        return list(class_files(val))
    source = source.expanduser() if source else _find_labels(val)
    labels = _devkit_labels(source) if source.is_dir() else _kaggle_labels(source)
    if unmatched := labels.keys() ^ images.keys():
        raise InputError(
            f"{source} has {counted(len(labels), 'label')} and {val} has {counted(len(images), 'image')}; "
            f"only one of them has {some(sorted(unmatched), 3)}. {EXTRACT_AGAIN}"
        )
    return [(path, labels[stem]) for stem, path in images.items()]


def _list_rows(options: _ImageNetOptions) -> Iterator[Row]:
    train, val = _split_folders(options.folder)
    classes = {folder.name for folder in subfolders(train)}
    if packed := files(train, [".tar"]).keys() - classes:
        raise InputError(
            f"{train} has classes that are still .tar files: {some(sorted(packed), 3)}. "
            "Extract each into a folder of its name."
        )
    # The validation set goes first, so that its faults show before the long listing.
    labelled = _label_val(val, options.labels)
    if absent := {wnid for _, wnid in labelled} - classes:
        raise InputError(f"{train} lacks classes that {val} has: {some(sorted(absent), 3)}. {EXTRACT_AGAIN}")
    for split, images in (("train", class_files(train)), ("val", labelled)):
        yield from ((path, {"split": split, "label": wnid}) for path, wnid in images)


DATA_SET = DataSet(_ImageNetOptions, _list_rows, {"train": 1_281_167, "val": 50_000})
