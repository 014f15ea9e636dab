"""Recordings from audio files, or from a Dataset."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus
from cpc.data.items import Item, Items
from cpc.data.listing import FileTypes, require_column
from cpc.data.problems import require_mostly_good, warn_of_skipped
from cpc.data.recordings import Recordings
from cpc.modalities.audio.cache import AudioCache, AudioFiles
from cpc.modalities.audio.seeking import SeekingReader
from encoders.errors import InputError
from encoders.io.audio import MUCH_ENERGY, as_samples
from encoders.messages import counted, some

log = logging.getLogger(__name__)

AUDIO_FILES = FileTypes(
    "audio", "audio", "audio files (WAV, FLAC, MP3, Ogg, M4A and the like)", in_shards=True
)
# A span may overshoot its file by this much, as rounded times do.
END_TOLERANCE_SECONDS = 0.05
# A span beyond its file, but as long as it to within this, says where the file was cut from a longer one.
CUT_TOLERANCE_SECONDS = 0.1


def audio_corpus(
    items: Sequence[Item], config: DataConfig, rate: int, channels: int, strict: bool = False
) -> Corpus:
    """Decode or index the files, and make a recording of each item that can be used."""
    items = Items.of(items)
    group = config.group and require_column(items, config.group, "--group")
    files, sources = items.distinct
    reading = (files, rate, channels, config.cache_dir)
    cache = SeekingReader(*reading, strict) if config.cache == "off" else AudioCache(*reading)
    is_bad = np.isin(sources, list(cache.skipped))
    require_mostly_good([cache.skipped[source] for source in sources[is_bad].tolist()], len(items), "row")
    _report(cache)
    starts, lengths = np.zeros_like(sources), cache.entries["length"][sources]
    if (is_cut := items.each(lambda item: item.start is not None or item.end is not None, bool)).any():
        listed = list(items)
        for number in np.flatnonzero(is_cut & ~is_bad).tolist():
            item = listed[number] = _within(listed[number], (length := int(lengths[number])) / rate)
            starts[number] = start = round((item.start or 0) * rate)
            lengths[number] = (length if item.end is None else min(length, round(item.end * rate))) - start
        items = Items.of(listed)
    return Corpus(Recordings.of_items(items, sources, starts, lengths, group).picked(~is_bad), cache, rate)


def _within(item: Item, duration: float) -> Item:
    """Refuse a span beyond its file's end, unless the file was cut to that span."""
    if (last := max(item.start or 0, item.end or 0)) <= duration + END_TOLERANCE_SECONDS:
        return item
    if item.end is None or abs(item.end - (item.start or 0) - duration) > CUT_TOLERANCE_SECONDS:
        raise InputError(
            f"The manifest asks for {item.path} up to {last:g} s, but it lasts {duration:.2f} s. "
            "Give start and end in seconds."
        )
    return replace(item, start=None, end=None)


def as_audio(channels: int, content: Any, name: str) -> np.ndarray:
    """Convert a Dataset's item to finite float32 (time, channels), or refuse it."""
    try:
        samples = as_samples(content)
    except InputError as error:
        raise InputError(f"{name}: {error.with_flags}.") from None
    if samples.shape[1] != channels or not np.isfinite(samples).all():
        raise InputError(
            f"{name} must be finite and have {counted(channels, 'channel')}; "
            f"it has shape {samples.shape}. Mend it, or set `channels`."
        )
    return samples


def _report(cache: AudioFiles) -> None:
    def names(chosen: np.ndarray) -> list[str]:
        return [os.fspath(cache.files[source]) for source in np.flatnonzero(chosen).tolist()]

    warn_of_skipped(list(cache.skipped.values()), len(cache.files))
    lost = cache.entries["discarded_energy"]
    if dulled := names(lost > MUCH_ENERGY):
        worst = int(lost.argmax())
        log.warning(
            f"Resampling to {cache.rate} Hz discards over {MUCH_ENERGY:.0%} of the energy of "
            f"{counted(len(dulled), 'file')}, and {lost[worst]:.0%} of {os.fspath(cache.files[worst])}. To "
            "keep it, pretrain with --preset audio-small "
            f"--sample-rate {cache.entries['source_rate'][worst]}."
        )
    if cancelled := names(cache.entries["cancels"]):
        log.warning(
            "The channels of %s cancel when they are mixed down: %s. To keep them apart, pretrain with "
            "--channels.",
            *(counted(len(cancelled), "file"), some(cancelled)),
        )
    if silent := names(cache.entries["is_silent"]):
        log.warning("There is only silence in %s: %s.", counted(len(silent), "file"), some(silent))
