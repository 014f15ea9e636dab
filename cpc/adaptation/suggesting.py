"""Choose what to label next, and write it as a manifest."""

import itertools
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
from cpc.modalities.sequence_source import SequenceSource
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
    _write_manifest(source, chosen, parts, out)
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
    """The test split must stay unseen."""
    rows = [
        row
        for recording in with_test_named(source.recordings)
        if recording.split != "test"
        for row in _unlabelled(source, recording, parts)
    ]
    if not rows:
        raise InputError(
            f"Every item of --data is in the test split, or already has a label in {parts.column}. Give "
            "unlabelled data."
        )
    return [rows[n] for n in np.sort(np.random.default_rng(0).permutation(len(rows))[:MOST_CANDIDATES])]


def _unlabelled(source: Source, recording: Recording, parts: Parts) -> list[Recording]:
    if parts.column != "folder" and recording.item.columns.get(parts.column):  # A folder need not be a class.
        return []
    rows = sliding(recording, parts.window)[:: STEPS_A_WINDOW // 2]
    track = source.track(recording, parts.column) if isinstance(source, SequenceSource) else None
    return [row for row in rows if track is None or not track[row.start - recording.start + row.length // 2]]


def _write_manifest(source: Source, chosen: Sequence[Recording], parts: Parts, out: Path) -> None:
    """The items keep their other columns, so that --group still works."""
    sharing, folder, rows = Counter(each.item.path for each in source.recordings), out.with_suffix(""), []
    others = [
        name for name in dict.fromkeys(n for r in chosen for n in r.item.columns) if name != parts.column
    ]
    # An earlier round's labels may still point at the files that are there.
    taken = {path.stem for path in folder.glob("*")}
    free = (folder / stem for number in itertools.count(1) if (stem := f"{number:04}") not in taken)
    for recording in chosen:
        item = recording.item
        if parts.window or sharing[path := item.path] > 1 or not path.is_file() or item.start or item.end:
            if any(each.expanduser().resolve() == folder.resolve() for each in source.config.data):
                raise InputError(f"The clips of --out {out} would go among --data. Choose another name.")
            claim(folder, [], False)
            path = source.write(source.excerpt(recording), next(free))
        relative = Path(os.path.relpath(path.parent.resolve(), out.parent.resolve()), path.name)
        # With the dot, no name starts as a spreadsheet's formula does.
        rows.append([f"./{relative.as_posix()}", "", *(item.columns.get(name, "") for name in others)])
    write_csv(out, ["path", parts.column, *others], rows)
