"""Pretrained models of sound. Each is fed by its own feature extractor from transformers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.kinds import Layer
from encoders.models.audio import AudioModel
from encoders.models.description import CONFIG_FILE
from encoders.networks.numerics import full_precision
from encoders.pretrained.base import hidden_layers, load_network, loading
from encoders.pretrained.sequence import PretrainedSequence
from encoders.spec import AudioSpec, ModelSpec

# Attention costs the square of a chunk's length, and these models were trained on clips of about this.
WAVEFORM_CHUNK_SECONDS = 20
# AST's extractor always takes Kaldi's frames, of 25 ms every 10 ms.
KALDI_HOP_SECONDS, KALDI_FRAME_SECONDS = 0.01, 0.025


class PretrainedAudio(PretrainedSequence, AudioModel):
    """Wraps wav2vec 2.0, HuBERT or WavLM. The other models of sound are written as changes to this one."""

    batch_samples = 1 << 19

    def __init__(self, name: str, folder: Path) -> None:
        import transformers

        with loading(name):
            extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        rate = extractor.sampling_rate
        super().__init__(name, ModelSpec(audio=AudioSpec(rate)), self._load(name, folder), rate)
        self.extractor = extractor
        self.geometry, self.chunk_samples = self._framing()

    def write(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        self.extractor.save_pretrained(folder)

    @staticmethod
    def _load(name: str, folder: Path) -> Any:
        return load_network(name, folder)

    def _framing(self) -> tuple[Geometry, int]:
        config = self.net.config
        if getattr(config, "add_adapter", False):
            raise InputError(
                f"{self.name} has an adapter that changes its frame rate, which is not supported."
            )
        convolutions = map(Geometry, config.conv_stride, config.conv_kernel)
        return Geometry.of_stack(convolutions), WAVEFORM_CHUNK_SECONDS * self.sample_rate

    def _encode(self, chunks: Sequence[Tensor], layers: Sequence[Layer]) -> list[Tensor]:
        found = []
        for chunk in chunks:  # One at a time, because a norm over time would count the padding.
            samples = chunk.float().numpy(force=True)
            with full_precision(torch.device("cpu")):
                inputs = self.extractor(samples, sampling_rate=self.sample_rate, return_tensors="pt")
            output = self.net(
                self.placed(inputs[self.extractor.model_input_names[0]]), output_hidden_states=True
            )
            found.append(
                self._frames(torch.cat(hidden_layers(output, layers), 2)[0])[
                    : self.geometry.frames(len(chunk))
                ]
            )
        return found

    def _frames(self, tokens: Tensor) -> Tensor:
        return tokens


class Whisper(PretrainedAudio):
    """Wraps Whisper's encoder. Its extractor pads every chunk to 30 seconds, whose frames are dropped."""

    @staticmethod
    def _load(name: str, folder: Path) -> Any:
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        if json.loads((folder / CONFIG_FILE).read_bytes()).get("architectures") == [WhisperEncoder.__name__]:
            return load_network(name, folder, WhisperEncoder)
        return load_network(name, folder).encoder

    def _framing(self) -> tuple[Geometry, int]:
        # Spectra and convolutions are centred, so frame t lies on the sample t * hop.
        spectra = Geometry(self.extractor.hop_length, self.extractor.n_fft + 1, self.extractor.n_fft // 2)
        return Geometry.of_stack([spectra, Geometry(1, 3, 1), Geometry(2, 3, 1)]), self.extractor.n_samples


class SpectrogramTransformer(PretrainedAudio):
    """Wraps AST. A frame is the mean of the patches that share a time, over all frequencies."""

    def _framing(self) -> tuple[Geometry, int]:
        spectra = Geometry(
            round(KALDI_HOP_SECONDS * self.sample_rate), round(KALDI_FRAME_SECONDS * self.sample_rate)
        )
        patches = Geometry(self.net.config.time_stride, self.net.config.patch_size)
        return Geometry.of_stack([spectra, patches]), spectra.samples(self.net.config.max_length)

    def _frames(self, tokens: Tensor) -> Tensor:
        # The class token and the distillation token come first.
        return tokens[2:].unflatten(0, (-1, self.geometry.frames(self.chunk_samples))).mean(0)
