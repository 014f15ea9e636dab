"""A run's ABX errors, beside those of its controls."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.data.listing import require_column
from cpc.data.recordings import Recording
from cpc.evaluation.abx.cells import average, cell_errors, cells
from cpc.evaluation.abx.tokens import Token, read_item_file, triphones
from cpc.evaluation.config import AbxConfig
from cpc.features.extraction import extract
from cpc.features.finite import require_finite
from cpc.modalities.audio.classic import Mfcc
from cpc.modalities.audio.source import AudioSource
from cpc.modalities.source import open_source
from cpc.runtime.device import choose_device
from encoders.errors import InputError
from encoders.messages import counted
from encoders.models.build import ModelOrRun, as_model, run_name
from encoders.models.storage import fingerprint

log = logging.getLogger(__name__)

# Warping costs the square of an item's length, and a triphone is a few dozen frames.
LONGEST_TOKEN_FRAMES = 500
CONTROLS = ("input", "classic", "untrained")


def abx(run: ModelOrRun, config: AbxConfig) -> dict[str, Any]:
    """Measure the errors within and across speakers, and give what `cpc abx` writes as JSON."""
    device, model = choose_device(config.device), as_model(run)
    if model.spec.kind != "audio":
        raise InputError(f"ABX compares spoken phones, but this is a model of {model.spec.kind} input.")
    source = open_source(model, config.source, completes_splits=config.split is not None)
    assert isinstance(source, AudioSource)
    tokens = _tokens(source, config)
    recordings = [r for r in source.recordings if config.split in (None, r.split)]
    tokens, recordings, spans = _locate(source, recordings, tokens)
    features = {name: _unit_frames(source, recordings, name, config, device) for name in ("model", *CONTROLS)}
    table = cell_errors(cells(tokens, config.max_items, config.max_speakers), features, spans)
    if table.empty:
        raise InputError(
            "There is nothing to compare: no speaker says two phones in the same context, one of which is "
            "said again. Give more speech."
        )
    protocol = {
        "run": run_name(run),
        "model": fingerprint(model),
        "layer": model.choose_layer(config.layer),
        "split": config.split,
        "tokens": len(tokens),
        "speakers": len({token.speaker for token in tokens}),
        "max_items": config.max_items,
        "max_speakers": config.max_speakers,
    }
    return {mode: _summary(table[table["mode"] == mode]) for mode in ("within", "across")} | {
        "protocol": protocol
    }


def _summary(table: pd.DataFrame) -> dict[str, Any] | None:
    if table.empty:
        return None
    error, interval = average(table, "model")
    table, controls, gains = table.assign(chance=0.5), {}, {}
    for name in ("chance", *CONTROLS):
        controls[name] = average(table, name)[0]
        difference, bounds = average(table.assign(gain=table[name] - table["model"]), "gain")
        bounds = bounds and np.clip(bounds, -1, 1).tolist()
        gains[name] = {"difference": difference, "interval": bounds, "above": bool(bounds and bounds[0] > 0)}
    interval = interval and np.clip(interval, 0, 1).tolist()
    return {
        "error": error,
        "interval": interval,
        "controls": controls,
        "gains": gains,
        "triples": int(table["triples"].sum()),
    }


def _tokens(source: AudioSource, config: AbxConfig) -> list[Token]:
    if config.item is not None:
        return read_item_file(
            config.item.expanduser(), [item.path for item in source.items], config.source.reading.encoding
        )
    assert config.segments is not None
    known = {name for item in source.items for name in item.columns}
    column = config.source.group or ("folder" if "folder" in known and "speaker" not in known else "speaker")
    column = require_column(source.items, column, "The speakers come from --group")
    alignments = source.alignments(config.segments, config.label)
    return triphones(
        alignments, {item.path: item.columns[column] for item in source.items if item.columns.get(column)}
    )


def _locate(
    source: AudioSource, recordings: Sequence[Recording], tokens: list[Token]
) -> tuple[list[Token], list[Recording], np.ndarray]:
    """The tokens that hold a frame, their recordings, and their spans in all those frames end to end."""
    by_file, model = defaultdict(list), source.model
    for token in tokens:
        by_file[token.path].append(token)
    kept, used, spans, offset, frameless, slack = list[Token](), [], [], 0, 0, source.time_tolerance
    for recording in recordings:
        (start, end), own = source.seconds(recording), by_file[recording.item.path]
        duration = source.corpus.samples.lengths[recording.source] / model.sample_rate
        if (last := max((token.end for token in own), default=0)) > duration + slack:
            raise InputError(
                f"An item ends at {last:g} s, but {recording.item.path} lasts {duration:.2f} s. Give "
                "times in seconds."
            )
        times, before = (model.frame_times(source.frames(recording)).numpy() + start).round(9), len(kept)
        for token in (token for token in own if start <= token.start and token.end <= end + slack):
            first, stop = np.searchsorted(times, token.start), np.searchsorted(times, token.end, "right")
            if stop - first > LONGEST_TOKEN_FRAMES:
                raise InputError(
                    f"The item at {token.start:g} s of {token.path} has {stop - first:,} frames; the "
                    f"limit is {LONGEST_TOKEN_FRAMES}."
                )
            if stop > first:
                kept.append(token)
                spans.append((offset + first, stop - first))
            frameless += int(stop <= first)
        if len(kept) > before:
            used.append(recording)
            offset += len(times)
    if frameless:
        log.warning("Left out %s too short to hold a frame.", counted(frameless, "item"))
    if not kept:
        raise InputError(
            "No triphone lies in the chosen recordings. Check --split, and that the labels are phones."
        )
    return kept, used, np.array(spans)


def _unit_frames(
    source: AudioSource, recordings: list[Recording], name: str, config: AbxConfig, device: torch.device
) -> Tensor:
    dim, each = (
        _mfccs(source, recordings, config)
        if name == "classic"
        else _extracted(source, recordings, name, config, device)
    )
    edges = np.cumsum([0, *map(source.frames, recordings)])
    frames = torch.empty(edges[-1], dim)
    for index, own in each:
        frames[edges[index] : edges[index + 1]] = own
    if name in ("input", "classic"):  # Their frames share a large offset, which would make every angle tiny.
        frames.sub_(frames.mean(0)).div_(frames.std(0).clamp_min(1e-6))
    return F.normalize(frames, dim=1, out=frames)


def _extracted(
    source: AudioSource, recordings: list[Recording], name: str, config: AbxConfig, device: torch.device
) -> tuple[int, Iterator[tuple[int, Tensor]]]:
    extractor = source.extractor(name, config.layer, "none", device)
    found = extract(source, recordings, {name: extractor}, lambda _, __, x: require_finite(x), device)
    return extractor.dim, ((index, own[name]) for index, own in found)


def _mfccs(
    source: AudioSource, recordings: list[Recording], config: AbxConfig
) -> tuple[int, Iterator[tuple[int, Tensor]]]:
    mfcc = Mfcc(source, True, source.model.look_ahead(source.model.choose_layer(config.layer)))
    mfcc.prepare({})
    return mfcc.dim, enumerate(mfcc.describe(mfcc.read([each])[0]) for each in recordings)
