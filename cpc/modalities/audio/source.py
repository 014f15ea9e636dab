"""Recordings, as an audio model reads them."""

import torch
from torch import Tensor

from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus, audio_corpus
from cpc.data.manifest import list_items
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import Extractor
from encoders.models.audio import AudioModel
from encoders.models.sequence import CHUNK_SAMPLES
from encoders.networks.logmel import LogMel
from encoders.networks.waveform import MelEncoder

# The waveform encoder holds 100 numbers for each sample.
MEL_BATCH_SAMPLES, WAVEFORM_BATCH_SAMPLES = 1 << 22, 1 << 20


class AudioSource(SequenceSource):
    """No file is decoded before `recordings` is read."""

    model: AudioModel

    def __init__(self, model: AudioModel, config: DataConfig, completes_splits: bool) -> None:
        super().__init__(model, config, completes_splits)
        self.items = list_items(config)
        self.batch_samples = (
            MEL_BATCH_SAMPLES if isinstance(model.encoder, MelEncoder) else WAVEFORM_BATCH_SAMPLES
        )

    def open(self) -> Corpus:
        # Strictly, because silence in place of damage would pass for the file's features.
        return audio_corpus(self.items, self.config, self.model.sample_rate, self.model.channels, strict=True)

    def raw_input(self) -> Extractor:
        return _nearest_log_mel(self.model)


def _nearest_log_mel(model: AudioModel) -> Extractor:
    """The log-mel frame nearest to each of the model's frames."""
    front_end = LogMel(model.spec.audio)
    mel = front_end.geometry

    def extract(x: Tensor, lengths: Tensor) -> Tensor:
        count = model.geometry.frames(x.shape[1])
        x = torch.nn.functional.pad(x, (0, 0, 0, max(0, mel.min_samples - x.shape[1])))
        span = max(1, CHUNK_SAMPLES // mel.hop)
        starts = range(0, mel.frames(x.shape[1]) * mel.hop, span * mel.hop)
        frames = torch.cat([front_end(x[:, start : start + mel.samples(span)]) for start in starts], dim=1)
        centres = model.geometry.centres(torch.arange(count, dtype=torch.float64))
        nearest = ((centres - mel.centres(0)) / mel.hop).round().long()
        nearest = torch.minimum(nearest, mel.frames(lengths)[:, None] - 1).clamp_min(0)
        return frames[torch.arange(len(x))[:, None], nearest]

    return Extractor(extract, front_end.dim)
