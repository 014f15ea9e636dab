"""A pretrained model of sound as the encoder of short pieces.

The feature extractors of transformers run on the host, and pad to the model's full length. So their steps are
repeated here for a batch on the device, and the model gets only as many positions as a piece has.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.pretrained_encoder import Pieces, SequencePieces
from encoders.errors import InputError
from encoders.networks.numerics import full_precision
from encoders.pretrained.audio import KALDI_FRAME_SECONDS, KALDI_HOP_SECONDS, SpectrogramTransformer, Whisper
from encoders.spec import ModelSpec

PIECE_SECONDS = 0.5
KALDI_FFT, KALDI_PREEMPHASIS, KALDI_LOWEST_HZ = 512, 0.97, 20


def sound_pieces(pretrained: Any, spec: ModelSpec) -> Pieces:
    """Wrap a model of any family."""
    families = {Whisper: WhisperPieces, SpectrogramTransformer: AstPieces}
    return families.get(type(pretrained), WaveformPieces)(pretrained, spec)


class WaveformPieces(SequencePieces):
    """Wraps wav2vec 2.0, HuBERT or WavLM. The other models are written as changes to this one."""

    def __init__(self, pretrained: Any, spec: ModelSpec) -> None:
        super().__init__(pretrained, spec)
        if spec.audio.sample_rate not in (None, rate := pretrained.sample_rate) or spec.audio.channels != 1:
            raise InputError(
                f"{pretrained.name} hears one channel at {rate:,} Hz. Leave --sample-rate and --channels out."
            )
        frames = spec.network.piece_frames or round(PIECE_SECONDS * rate / pretrained.geometry.hop)
        self.cut_into(frames)
        self.settings = {"sample_rate": rate, "piece_frames": frames}

    def encode(self, pieces: Tensor) -> Tensor:
        if self.pretrained.extractor.do_normalize:
            pieces = F.layer_norm(pieces, pieces.shape[1:], eps=1e-7)
        # The network draws for LayerDrop even in eval mode, which would look like state that a graph skips.
        with torch.random.fork_rng(devices=[]):
            return self.pretrained.net(pieces).last_hidden_state


class _SpectralPieces(WaveformPieces):
    window: Tensor
    filters: Tensor

    def _keep(self, window: Tensor, filters: Any) -> None:
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", torch.tensor(filters, dtype=torch.float32), persistent=False)

    def _mel_power(self, frames: Tensor) -> Tensor:
        with full_precision(frames.device):
            spectra = torch.fft.rfft(frames * self.window, 2 * (len(self.filters) - 1))
            return torch.view_as_real(spectra).square().sum(-1) @ self.filters


class WhisperPieces(_SpectralPieces):
    """Wraps Whisper's encoder."""

    def __init__(self, pretrained: Any, spec: ModelSpec) -> None:
        super().__init__(pretrained, spec)
        self._keep(torch.hann_window(pretrained.extractor.n_fft), pretrained.extractor.mel_filters)

    def encode(self, pieces: Tensor) -> Tensor:
        net, size = self.pretrained.net, len(self.window)
        padded = F.pad(pieces[:, None], (size // 2, size // 2), "reflect")[:, 0]
        frames = padded.unfold(1, size, self.pretrained.extractor.hop_length)[:, :-1]
        bands = self._mel_power(frames).clamp_min(1e-10).log10()
        bands = (torch.maximum(bands, bands.amax((1, 2), keepdim=True) - 8) + 4) / 4
        x = F.gelu(net.conv2(F.gelu(net.conv1(bands.mT)))).mT
        x = x + net.embed_positions.weight[: x.shape[1]]
        for block in net.layers:
            x = block(x, None)
        return net.layer_norm(x)


class AstPieces(_SpectralPieces):
    """Wraps AST, which reads Kaldi's filter bank."""

    def __init__(self, pretrained: Any, spec: ModelSpec) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__(pretrained, spec)
        rate, bands = pretrained.sample_rate, pretrained.extractor.num_mel_bins
        filters = mel_filter_bank(
            KALDI_FFT // 2 + 1,
            bands,
            KALDI_LOWEST_HZ,
            rate // 2,
            rate,
            mel_scale="kaldi",
            triangularize_in_mel_space=True,
        )
        self._keep(torch.hann_window(round(KALDI_FRAME_SECONDS * rate), periodic=False), filters)

    def encode(self, pieces: Tensor) -> Tensor:
        model, extractor = self.pretrained, self.pretrained.extractor
        frames = pieces.unfold(1, len(self.window), round(KALDI_HOP_SECONDS * model.sample_rate))
        frames = frames - frames.mean(2, keepdim=True)
        frames = frames - KALDI_PREEMPHASIS * torch.cat([frames[..., :1], frames[..., :-1]], 2)
        bands = self._mel_power(frames).clamp_min(torch.finfo(torch.float32).eps).log()
        bands = (bands - extractor.mean) / (2 * extractor.std) if extractor.do_normalize else bands
        # Two special tokens come first, and then the patches, frequency by frequency.
        table = model.net.embeddings.position_embeddings
        grid = table[:, 2:].unflatten(1, (-1, model.geometry.frames(model.chunk_samples)))
        own = torch.cat([table[:, :2], grid[:, :, : model.geometry.frames(pieces.shape[1])].flatten(1, 2)], 1)
        output = torch.func.functional_call(model.net, {"embeddings.position_embeddings": own}, bands)
        return output.last_hidden_state[:, 2:]
