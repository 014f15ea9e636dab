"""Recordings, as an audio model reads them."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from torch import Tensor

from cpc.data.alignments import Alignment, read_alignments
from cpc.data.batch import as_tensors
from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus
from cpc.data.items import Items
from cpc.data.listing import list_items
from cpc.data.recordings import Recording
from cpc.modalities.audio.augment import augment_waveform
from cpc.modalities.audio.cache import AudioFiles
from cpc.modalities.audio.classic import log_mel_frames
from cpc.modalities.audio.corpus import AUDIO_FILES, audio_corpus
from cpc.modalities.audio.draws import draw_for_waveform
from cpc.modalities.audio.events import audacity_labels, raven_table
from cpc.modalities.audio.settings import AudioAugmentConfig
from cpc.modalities.exhibits import SHORTEST_CLIP_SECONDS, Sound, Strip, playback_rate
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import Event, Extractor
from encoders.io.audio import as_samples, require_rate
from encoders.models.audio import AudioModel
from encoders.models.sequence import SequenceModel
from encoders.networks.logmel import LogMel

SEARCH_SECONDS, LONGEST_USUAL_EXAMPLE_SECONDS, BLAMED_BANDS = 1, 3, 8
# A second axis that is longer than this is time, and the first counts clips.
MOST_CHANNELS_OF_ONE = 64
TUNING_AUGMENTATION = AudioAugmentConfig(gain_db=6, noise=1, noise_snr_db=20)


class AudioSource(SequenceSource):
    """Reads audio files, whose raw input is log-mel frames."""

    model: AudioModel
    splits_by_time, speed_unit, portable_features = False, "x real time", ("classic",)

    def __init__(self, model: AudioModel, config: DataConfig, completes_splits: bool) -> None:
        super().__init__(model, config, completes_splits)
        self.batch_samples = model.batch_samples

    @cached_property
    def items(self) -> Items:
        return list_items(self.config, AUDIO_FILES)

    def open(self) -> Corpus:
        # Strictly, because silence in place of damage would pass for the file's features.
        return audio_corpus(self.items, self.config, self.model.sample_rate, self.model.channels, strict=True)

    def holds_several(self, array: Any) -> bool:
        return bool(array.ndim > 2 or (array.ndim == 2 and array.shape[1] > MOST_CHANNELS_OF_ONE))

    def write(self, given: Any, stem: Path, sample_rate: float | None = None) -> Path:
        require_rate(rate := self.model.sample_rate if sample_rate is None else sample_rate)
        soundfile.write(path := stem.with_suffix(".wav"), as_samples(given), round(rate), "FLOAT")
        return path

    def resampled(self, samples: np.ndarray, model: SequenceModel) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # Its warnings would come again for every window.
            return self.take(samples, model.sample_rate)

    def raw_input(self, pool: str) -> Extractor:
        return _nearest_log_mel(self.model)

    def amount(self, recording: Recording) -> float:
        return recording.length / self.model.sample_rate

    def changes(self, column: str) -> bool:
        return False  # Without decoding anything.

    def alignments(self, segments: Path, label: str | None) -> dict[Path, Alignment]:
        files, sources = self._files, self._sources
        rates = {path: int(files.entries["source_rate"][sources[path]]) for path in self.files_to_mark()}
        found = read_alignments(segments.expanduser(), rates, label, self.config.reading.encoding)
        return {
            path: each.fitted(
                path, files.lengths[sources[path]] / self.model.sample_rate, self.time_tolerance
            )
            for path, each in found.items()
        }

    @property
    def _files(self) -> AudioFiles:
        assert isinstance(self.corpus.samples, AudioFiles)
        return self.corpus.samples

    @cached_property
    def _sources(self) -> dict[Path, int]:
        return {each.item.path: each.source for each in self.recordings}

    def search_frames(self) -> int:
        return round(SEARCH_SECONDS * self.model.sample_rate / self.model.geometry.hop)

    def example_samples(self, usual_mark: float) -> float:
        return min(
            usual_mark or self.model.sample_rate, LONGEST_USUAL_EXAMPLE_SECONDS * self.model.sample_rate
        )

    def augment(self, x: Tensor, lengths: Tensor, rng: np.random.Generator) -> Tensor:
        hop = self.model.geometry.hop
        return augment_waveform(
            x, lengths, hop, as_tensors(draw_for_waveform(TUNING_AUGMENTATION, rng, x.shape, hop))
        )

    def exhibit(self, recording: Recording, frames: range) -> Sound:
        rate, stretch = self.model.sample_rate, self.cut(recording, frames)
        margin = max(0, round(SHORTEST_CLIP_SECONDS * playback_rate(rate)) - stretch.length) // 2
        start = max(0, stretch.start - recording.start - margin)
        return Sound(self.corpus.read(recording, start, stretch.length + 2 * margin), rate)

    @cached_property
    def _front_end(self) -> LogMel:
        return LogMel(self.model.spec.audio)

    @property
    def signal_names(self) -> Sequence[str]:
        bands = np.array_split(self._front_end.centres_hz, BLAMED_BANDS)
        return [f"{each[0]:.0f}-{each[-1]:.0f} Hz" for each in bands if len(each)]

    def signal_statistics(self, x: Tensor) -> Tensor:
        """Give the mean, deviation and peak of the level in each of a few bands."""
        frames = log_mel_frames(self._front_end, x).unflatten(2, (x.shape[2], -1)).mean(2)
        bands = torch.stack(
            [each.mean(2) for each in frames.tensor_split(BLAMED_BANDS, 2) if each.numel()], 1
        )
        return torch.stack([bands.mean(2), bands.std(2, correction=0), bands.amax(2)], 2)

    def input_strips(self, raw_input: np.ndarray) -> list[Strip]:
        return [Strip("Log-mel input", raw_input, is_spectrum=True)]

    def event_files(self, path: Path, events: Sequence[Event]) -> dict[str, str]:
        highest_hz = min(self._files.entries["source_rate"][self._sources[path]], self.model.sample_rate) / 2
        return {".labels.txt": audacity_labels(events), ".selections.txt": raven_table(events, highest_hz)}


def _nearest_log_mel(model: AudioModel) -> Extractor:
    """The log-mel frame nearest to each of the model's frames."""
    front_end = LogMel(model.spec.audio)
    mel = front_end.geometry

    def extract(x: Tensor, lengths: Tensor) -> Tensor:
        centres = model.geometry.centres(torch.arange(model.geometry.frames(x.shape[1]), dtype=torch.float64))
        nearest = ((centres - mel.centres(0)) / mel.hop).round().long()
        nearest = torch.minimum(nearest, mel.frames(lengths)[:, None] - 1).clamp_min(0)
        return log_mel_frames(front_end, x)[torch.arange(len(x))[:, None], nearest]

    return Extractor(extract, front_end.dim)
