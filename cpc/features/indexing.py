"""Build the folder that `cpc search` queries."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np
import torch
from torch import Tensor

from cpc.data.cache_files import cache_folder
from cpc.data.config import DataConfig
from cpc.features.extraction import frames_of
from cpc.features.stamp import stamp
from cpc.features.store import FeatureStore
from cpc.features.vector_index import build_index
from cpc.modalities.sequence_source import SequenceSource, along_time
from cpc.modalities.source import Unreadable, open_source
from cpc.runtime.outputs import claim
from encoders.errors import InputError
from encoders.io.files import replacing, write_atomically, write_json
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.pooling import pool_pieces
from encoders.models.storage import fingerprint, write_tensors

log = logging.getLogger(__name__)

DESCRIPTION_FILE, VECTORS_FILE, ITEMS_FILE, PLACES_FILE = (
    "index.json",
    "index.faiss",
    "items.jsonl",
    "places.safetensors",
)


def write_index(
    model: Model,
    run: str,
    data: DataConfig,
    folder: Path,
    layer: Layer | None,
    pool: str | None,
    seconds: float | None,
    exact: bool,
    overwrite: bool,
    device: torch.device,
) -> int:
    """Build an index, and give the number of its vectors.

    Without `pool`, sequences go in windows, and images whole.
    """
    source = open_source(model, data, completes_splits=False)
    layer, window = model.choose_layer(layer), 1
    if seconds is not None and pool is not None:
        raise InputError("--seconds sets the windows of a sequence. Leave it out with --pool.")
    if seconds is not None or (pool is None and source.has_time):
        timed = along_time(source, "--seconds")
        asked = (
            round(seconds * timed.model.sample_rate / model.geometry.hop)
            if seconds
            else timed.search_frames()
        )
        pool, window = "windows", max(1, asked)
    pool = pool or "mean"
    extractor = source.extractor("model", layer, "none" if pool == "windows" else pool, device)
    claim(folder, (DESCRIPTION_FILE, VECTORS_FILE, ITEMS_FILE, PLACES_FILE), overwrite, "--index")
    recordings, dim = source.recordings, extractor.dim
    frames = [source.frames(recording, pool) for recording in recordings]
    spans = [_spans(count, count if pool == "mean" else window) for count in frames]
    store, order, count = FeatureStore(sum(map(len, spans)), dim, cache_folder(data.cache_dir)), [], 0
    for index, pieces in frames_of(source, recordings, extractor, device):
        try:
            written = count
            for vectors in (
                [pool_pieces(pieces, pool)[None]] if pool == "mean" else _window_means(pieces, spans[index])
            ):
                store.write(written, vectors)
                written += len(vectors)
        except Unreadable as error:
            if not source.names_bad_items:
                log.warning("Skipped %s.", error.with_flags)
            continue
        order.append(index)
        count = written
    if not order:
        raise InputError("No item of --data can be read. Mend them.")
    owners = np.repeat(order, [len(spans[index]) for index in order])
    vectors, mean = build_index(store, np.array([r.source for r in recordings])[owners], exact)

    # The description goes first and returns last, so a folder that was cut short is never taken for an index.
    (folder / DESCRIPTION_FILE).unlink(missing_ok=True)
    with replacing(folder / VECTORS_FILE) as file:
        faiss.write_index(vectors, faiss.PyCallbackIOWriter(file.write))
    places = np.column_stack([owners, np.concatenate([spans[index] for index in order])]).astype(np.int32)
    write_tensors(folder / PLACES_FILE, {"places": torch.from_numpy(places), "mean": mean})
    starts = (source.seconds(r)[0] if isinstance(source, SequenceSource) else None for r in recordings)
    items = (
        {"path": r.item.name, "start": at, "columns": dict(r.item.columns)}
        for r, at in zip(recordings, starts, strict=True)
    )
    write_atomically(folder / ITEMS_FILE, "".join(json.dumps(item) + "\n" for item in items).encode())
    lists_visited = getattr(vectors, "nprobe", None)
    facts = {
        "run": str(run),
        "pool": pool,
        "window_frames": window,
        "vectors": count,
        "lists_visited": lists_visited,
    }
    write_json(folder / DESCRIPTION_FILE, stamp(fingerprint(model), layer, **facts))
    return count


def _spans(frames: int, window: int) -> np.ndarray:
    """(n, 2): the first frame of each window, and the one after its last. They overlap by half."""
    last = max(0, frames - window)
    starts = np.append(np.arange(0, last, -(-window // 2)), last)
    return np.column_stack([starts, np.minimum(starts + window, frames)])


def _window_means(pieces: Iterator[Tensor], spans: np.ndarray) -> Iterator[Tensor]:
    held, offset = None, 0
    for piece in pieces:
        held = piece if held is None else torch.cat([held, piece])
        ready = int(np.searchsorted(spans[:, 1], offset + len(held), "right"))
        if ready:
            windows = held.unfold(0, int(spans[0, 1] - spans[0, 0]), 1)
            yield windows[torch.from_numpy(spans[:ready, 0] - offset)].mean(2)
        spans = spans[ready:]
        needed_from = int(spans[0, 0]) if len(spans) else offset + len(held)
        held, offset = held[needed_from - offset :], needed_from
