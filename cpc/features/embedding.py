"""Write each item's features as a .npy file, with an index."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from cpc.data.cache_files import cache_name
from cpc.data.config import DataConfig
from cpc.data.problems import require_mostly_good
from cpc.data.recordings import Recording
from cpc.features.extraction import frames_of
from cpc.features.ledger import LEDGER_FILE, Ledger, keys_of, lines_for, read_ledger, write_ledger
from cpc.features.stamp import read_stamp, stamp
from cpc.features.surprise import measure_of
from cpc.modalities.sequence_source import SequenceSource, along_time
from cpc.modalities.source import Source, Unreadable, open_source
from cpc.modalities.surprise import Start
from cpc.modalities.table import KINDS
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.outputs import claim, locked, write_csv
from cpc.runtime.world import joined
from encoders.errors import InputError
from encoders.io.files import replacing, write_json
from encoders.kinds import Layer
from encoders.messages import counted
from encoders.models.build import ModelOrRun, as_model, run_name
from encoders.models.pooling import POOLS_OVER_TIME, pool_pieces, statistics_of
from encoders.models.storage import fingerprint

log = logging.getLogger(__name__)

FEATURES, SURPRISE, INDEX_FILE, DESCRIPTION_FILE = "features", "surprise", "index.csv", "features.json"


class Outcome(NamedTuple):
    """Counts the items whose features are in the folder."""

    written: int
    kept: int
    """From an earlier call."""


def embed_all(
    run: ModelOrRun,
    data: DataConfig,
    out: Path,
    layer: Layer | None,
    pool: str,
    device_name: str,
    overwrite: bool,
    start: Start | None = None,
) -> Outcome:
    """Write the features of every item that lacks them.

    Under torchrun, each rank writes its own share. With a `start`, it writes surprise too.
    """
    device, model = choose_device(device_name), as_model(run)
    layer = model.choose_layer(layer)
    measure = None if start is None else measure_of(model, start)
    # Each file is read once, so a cache would only cost room, and round the samples.
    skips_cache = data.cache == "auto" and KINDS[model.spec.kind].reads_in_place
    source = open_source(model, replace(data, cache="off") if skips_cache else data, completes_splits=False)
    extractor = source.extractor("model", layer, pool, device)
    dim = extractor.dim * len(statistics_of(pool))
    with joined(device) as world, memory_advice("Give --device cpu."), ExitStack() as held:
        facts = stamp(
            fingerprint(model),
            layer,
            run=run_name(run),
            pool=pool,
            dim=dim,
            surprise=start,
            reading=data.reading.given(),
            **_timing(source),
        )
        recordings = source.recordings
        names = world.on_main_rank(lambda: _begin(out, source, facts, overwrite, held))
        files = [Path(FEATURES, f"{name}.npy") for name in names]
        shapes = [(*source.shape(each), dim) if pool == "none" else (dim,) for each in recordings]
        counts = [(source.frames(recording),) for recording in recordings]

        def is_done(index: int) -> bool:
            has_surprise = measure is None or _is_whole(out / _surprise_file(files[index]), counts[index])
            return has_surprise and _is_whole(out / files[index], shapes[index])

        missing = world.on_main_rank(lambda: [index for index in range(len(files)) if not is_done(index)])
        problems = {}
        for number, pieces in frames_of(source, [recordings[i] for i in missing], extractor, device, world):
            index = missing[number]
            try:
                is_pooled = pool in POOLS_OVER_TIME
                _write(
                    out / files[index],
                    shapes[index],
                    iter([pool_pieces(pieces, pool)]) if is_pooled else pieces,
                )
                if measure is not None:
                    _write(
                        out / _surprise_file(files[index]),
                        counts[index],
                        measure.over(along_time(source, "--surprise").corpus.blocks(recordings[index])),
                    )
            except Unreadable as error:
                problems[index] = error.with_flags
        problems = {index: text for share in world.everyones(problems) for index, text in share.items()}
        require_mostly_good(list(problems.values()), len(recordings))
        if problems and not source.names_bad_items:
            log.warning(
                "Skipped %s:\n  %s", counted(len(problems), "recording"), "\n  ".join(problems.values())
            )
        done = [index for index in range(len(files)) if index not in problems]
        world.on_main_rank(
            lambda: _write_index(out, source, [(recordings[i], files[i]) for i in done], measure is not None)
        )
    return Outcome(len(missing) - len(problems), len(files) - len(missing))


def _surprise_file(features: Path) -> Path:
    return Path(SURPRISE, *features.parts[1:])


def _timing(source: Source) -> dict[str, float]:
    if not isinstance(source, SequenceSource):
        return {}
    model = source.model
    return {
        "first_frame_seconds": float(model.frame_times(1)),
        "hop_seconds": model.geometry.hop / model.sample_rate,
    }


def _begin(out: Path, source: Source, facts: dict[str, Any], overwrite: bool, held: ExitStack) -> list[str]:
    """Delete the features that no longer hold, and give each recording's name."""
    _require_ours(out)
    claim(out, (), overwrite)
    held.enter_context(locked(out, ".embed.lock"))
    before = {} if overwrite or not (out / DESCRIPTION_FILE).exists() else _embedded(out, source, facts)
    now = lines_for(source, before)
    patterns = (".*.partial", "*.npy") if overwrite else (".*.partial",)
    outdated = [f"{line.name}.npy" for key, line in now.items() if before.get(key, line) != line]
    for folder in (out / FEATURES, out / SURPRISE):
        found = (file for pattern in patterns for file in folder.rglob(pattern))
        for file in [*found, *(folder / name for name in outdated)]:
            if file.is_file():
                file.unlink()
    (out / INDEX_FILE).unlink(missing_ok=True)
    write_json(out / DESCRIPTION_FILE, facts | {"data": _digest(source)})
    write_ledger(out, before | now)
    return [line.name for line in now.values()]


def _require_ours(out: Path) -> None:
    present = [name for name in (FEATURES, SURPRISE, INDEX_FILE, LEDGER_FILE) if (out / name).exists()]
    if (out / DESCRIPTION_FILE).exists():
        present = []
        with suppress(ValueError, TypeError):  # One that is damaged may well be ours.
            described = json.loads((out / DESCRIPTION_FILE).read_bytes())
            if described and "format_version" not in described and not (out / LEDGER_FILE).exists():
                present = [DESCRIPTION_FILE]
    if present:
        raise InputError(
            f"{out} has {' and '.join(present)}, which cpc embed did not write. Choose another --out."
        )


def _embedded(out: Path, source: Source, facts: dict[str, Any]) -> Ledger:
    """What an earlier call has begun in this folder. One with other settings or other data is refused."""
    try:
        saved = read_stamp(out / DESCRIPTION_FILE, "features")
    except InputError as error:
        raise InputError(f"{error.with_flags} To start again, give --overwrite.") from None
    changed = [name for name in ("model", "layer", "pool", "surprise") if saved.get(name) != facts[name]]
    items = [recording.item for recording in source.recordings]
    if (ledger := read_ledger(out)) is None:  # The first release kept one digest of all the data.
        ledger = lines_for(source, {}) if saved.get("data") == _digest(source) else {}
    if ledger.keys().isdisjoint(keys_of(items)) or saved.get("reading", facts["reading"]) != facts["reading"]:
        changed.append("data")
    if changed:
        raise InputError(
            f"{out} holds features of another {' and '.join(changed)}. Choose another --out, or "
            "give --overwrite."
        )
    return ledger


def _digest(source: Source) -> str:
    spans = [(item.start, item.end, item.array, item.row) for item in source.items]
    return cache_name(
        [spans, source.config.reading.given()], dict.fromkeys(item.file for item in source.items)
    )


def _is_whole(path: Path, shape: tuple[int, ...]) -> bool:
    """Files are not synced one by one, so after a power cut some may be short."""
    with suppress(OSError, ValueError, EOFError):
        return bool(np.load(path, mmap_mode="r").shape == shape)
    return False


def _write(path: Path, shape: tuple[int, ...], pieces: Iterator[Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, syncs=False) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for piece in pieces:
            file.write(piece.numpy().astype("<f4", copy=False).tobytes())


def _write_index(
    out: Path, source: Source, done: Sequence[tuple[Recording, Path]], has_surprise: bool
) -> None:
    own = [
        "features",
        "path",
        "split",
        *(("start", "end") if source.has_time else ()),
        *[SURPRISE] * has_surprise,
    ]
    columns = list(dict.fromkeys(name for recording, _ in done for name in recording.item.columns))

    def row(recording: Recording, file: Path) -> list[object]:
        span = source.seconds(recording) if isinstance(source, SequenceSource) else ()
        labels = (recording.item.columns.get(name, "") for name in columns)
        return [
            file.as_posix(),
            recording.item.name,
            recording.split,
            *span,
            *[_surprise_file(file).as_posix()] * has_surprise,
            *labels,
        ]

    header = own + [f"{name}_column" if name in own else name for name in columns]
    write_csv(out / INDEX_FILE, header, (row(*each) for each in done))
