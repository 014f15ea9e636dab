"""Recordings from audio files, or from a Dataset."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from cpc.data.cache_files import require_mostly_good
from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus, Recording
from cpc.data.held import warn_of_skipped
from cpc.data.items import Item
from cpc.data.manifest import FileTypes, require_column
from cpc.modalities.audio.cache import AudioCache
from cpc.modalities.audio.seeking import SeekingReader
from encoders.errors import InputError
from encoders.io.audio import MUCH_ENERGY, as_samples
from encoders.messages import counted

log = logging.getLogger(__name__)

AUDIO_FILES = FileTypes("audio", "audio", "audio files (WAV, FLAC, MP3, Ogg, M4A and the like)")
# A span may overshoot its file by this much, as rounded times do.
END_TOLERANCE_SECONDS = 0.05

AudioFiles = AudioCache | SeekingReader


def audio_corpus(
    items: Sequence[Item], config: DataConfig, rate: int, channels: int, strict: bool = False
) -> Corpus:
    """Decode or index the files, and make a recording of each item that can be used."""
    group = config.group and require_column(items, config.group, "--group")
    files = (sorted({item.path for item in items}), rate, channels, config.cache_dir)
    cache = SeekingReader(*files, strict) if config.cache == "off" else AudioCache(*files)
    sources = {path: index for index, path in enumerate(cache.paths)}
    problems = ((item.path, cache.entries[sources[item.path]].problem) for item in items)
    require_mostly_good([f"{path}: {problem}" for path, problem in problems if problem], len(items), "row")
    _report(cache)
    recordings = []
    for item in items:
        entry = cache.entries[sources[item.path]]
        if entry.problem is not None:
            continue
        duration = entry.length / rate
        if (last := max(item.start or 0, item.end or 0)) > duration + END_TOLERANCE_SECONDS:
            raise InputError(
                f"The manifest asks for {item.path} up to {last:g} s, but it lasts {duration:.2f} s. "
                "Give start and end in seconds."
            )
        start = round((item.start or 0) * rate)
        end = min(entry.length, round((item.end or duration) * rate))
        # A row with no value in the group column is a group of its own file.
        name = (group and item.columns.get(group)) or str(item.path)
        recordings.append(Recording(item, sources[item.path], start, end - start, name, item.split))
    return Corpus(recordings, cache, rate)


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
    entries = list(zip(cache.paths, cache.entries, strict=True))
    warn_of_skipped([f"{path}: {entry.problem}" for path, entry in entries if entry.problem])
    if dulled := [(path, entry) for path, entry in entries if entry.discarded_energy > MUCH_ENERGY]:
        path, worst = max(dulled, key=lambda pair: pair[1].discarded_energy)
        log.warning(
            f"Resampling to {cache.rate} Hz discards over {MUCH_ENERGY:.0%} of the energy of "
            f"{counted(len(dulled), 'file')}, and {worst.discarded_energy:.0%} of {path}. "
            f"To keep it, pretrain with --preset audio-small --sample-rate {worst.source_rate}."
        )
