"""Choose what to label next, and write it as a manifest."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cpc.adaptation.predictions import vectors_in_parts
from cpc.adaptation.predictor_parts import Parts
from cpc.adaptation.windows import STEPS_A_WINDOW, sliding
from cpc.data.config import DataConfig
from cpc.data.recordings import Recording
from cpc.data.splits import with_test_named
from cpc.heads.design import likeness, most_telling
from cpc.modalities.source import Source, open_source
from cpc.runtime.device import choose_device
from cpc.runtime.outputs import claim, write_csv
from encoders.errors import InputError

MOST_CANDIDATES = 4000


def write_suggestions(
    parts: Parts, data: DataConfig, out: Path, count: int, device: str, overwrite: bool
) -> int:
    """Write the manifest, and give the number of its items."""
    claim(out.parent, [out.name], overwrite)
    if any(path.expanduser().resolve() == out.resolve() for path in data.data):
        raise InputError(f"--out {out} is among --data, and would be lost. Choose another --out.")
    source = open_source(parts.backbone.model, data, completes_splits=False)
    rows = _candidates(source, parts)
    kept, x = map(
        np.concatenate, zip(*vectors_in_parts(parts, source, rows, choose_device(device)), strict=True)
    )
    chosen = [rows[kept[number]] for number in most_helpful(parts, x, count)]
    if not chosen:
        raise InputError("The predictor has already learned from every item of --data. Give other data.")
    _write_manifest(source, chosen, parts, out, overwrite)
    return len(chosen)


def most_helpful(parts: Parts, x: np.ndarray, count: int) -> list[int]:
    """Choose among plain vectors (rows, dim), and give the most helpful first."""
    answers, novelties = parts.answers(x)
    if parts.classes is None:
        doubt = answers[:, 2] - answers[:, 1]
    elif parts.separator is not None:
        doubt = 1 - np.abs(2 * answers - 1).min(1)
    else:
        second, first = np.sort(answers, 1)[:, -2:].T
        doubt = np.where(novelties > 1, 1, 1 - (first - second))
    known = x[:0] if parts.examples is None else parts.examples
    return most_telling(likeness(parts.fitted.normaliser(np.vstack([x, known]), True)), doubt, count)


def _candidates(source: Source, parts: Parts) -> list[Recording]:
    """The test split must stay unseen, and a folder's name need not be a label."""
    rows = [
        row
        for recording in with_test_named(source.recordings)
        if recording.split != "test"
        and (parts.column == "folder" or not recording.item.columns.get(parts.column))
        for row in sliding(recording, parts.window)[:: STEPS_A_WINDOW // 2]
    ]
    if not rows:
        raise InputError(
            f"Every item of --data is in the test split, or already has a label in {parts.column}. Give "
            "unlabelled data."
        )
    return [rows[n] for n in np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_CANDIDATES])]


def _write_manifest(
    source: Source, chosen: Sequence[Recording], parts: Parts, out: Path, overwrite: bool
) -> None:
    """The items keep their other columns, so that --group still works."""
    sharing = Counter(recording.item.path for recording in source.recordings)
    others = [
        name for name in dict.fromkeys(n for r in chosen for n in r.item.columns) if name != parts.column
    ]
    is_own_file = [
        not parts.window
        and sharing[r.item.path] == 1
        and r.item.path.is_file()
        and not (r.item.start or r.item.end)
        for r in chosen
    ]
    folder, rows = out.with_suffix(""), []
    if not all(is_own_file):
        claim(out.parent, [folder.name], overwrite)
        claim(folder, [], overwrite)
    for number, (recording, is_file) in enumerate(zip(chosen, is_own_file, strict=True), 1):
        path = (
            recording.item.path
            if is_file
            else source.write(source.excerpt(recording), folder / f"{number:04}")
        )
        # With the dot, no name starts as a spreadsheet's formula does.
        relative = (
            f"./{Path(os.path.relpath(path.parent.resolve(), out.parent.resolve()), path.name).as_posix()}"
        )
        rows.append([relative, "", *(recording.item.columns.get(name, "") for name in others)])
    write_csv(out, ["path", parts.column, *others], rows)
