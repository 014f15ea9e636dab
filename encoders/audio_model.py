"""The audio model that users hold: an encoder, a context network and their preprocessing."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from encoders.audio import BLOCK_SAMPLES, MUCH_ENERGY, Converter, as_samples, open_audio
from encoders.context import RecurrentContext, TransformerContext
from encoders.errors import InputError
from encoders.geometry import DelayedGeometry
from encoders.kinds import IMAGE_SUFFIXES
from encoders.latent import CustomEncoder, Encoder, MelEncoder, WaveformEncoder, zero_padding
from encoders.logmel import LogMel
from encoders.output import Layer, Output, joined, mean_of, require_layer_and_pool
from encoders.spec import ModelSpec
from encoders.stream import Stream

# Inference holds activations for this many samples of each recording at a time.
CHUNK_SAMPLES = 1 << 18
# The waveform encoder's activations then stay in a CPU's cache.
CPU_WAVEFORM_CHUNK_SAMPLES = 1 << 14


class AudioModel(nn.Module):
    def __init__(self, spec: ModelSpec, custom_encoder: nn.Module | None = None) -> None:
        super().__init__()
        assert spec.audio.sample_rate is not None
        self.spec = spec
        self.sample_rate = spec.audio.sample_rate
        self.channels = spec.audio.channels
        self.encoder = _build_encoder(spec, custom_encoder)
        self.context = _build_context(spec, self.encoder.dim)
        self.geometry = DelayedGeometry.of(self.encoder.geometry, spec.network.context_delay)
        self.latent_dim = self.encoder.dim
        self.context_dim = spec.network.context_dim

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Output:
        """x is (batch, time, channels) at `sample_rate`; lengths is (batch,), in samples."""
        if isinstance(x, Tensor) and x.dtype in (torch.int16, torch.int32):
            x = x / -torch.iinfo(x.dtype).min
        if (
            not isinstance(x, Tensor)
            or x.ndim != 3
            or x.shape[2] != self.channels
            or not x.is_floating_point()
        ):
            raise InputError(
                f"The model takes a tensor of floats or PCM of shape (batch, time, {self.channels}), "
                f"not {getattr(x, 'dtype', type(x))} {tuple(getattr(x, 'shape', ()))}."
            )
        if x.shape[1] < self.geometry.min_samples:
            raise InputError(f"The batch is {self._too_short(x.shape[1])}.")
        lengths = torch.full((len(x),), x.shape[1]) if lengths is None else torch.as_tensor(lengths)
        if lengths.shape != (len(x),) or lengths.is_floating_point() or lengths.max() > x.shape[1]:
            raise InputError(f"lengths must be {len(x)} whole sample counts of at most {x.shape[1]}.")
        out, frames = self.undelayed(x, lengths), self.geometry.frames(lengths)
        latent, context = self._align(out.latent, "latent"), self._align(out.context, "context")
        return Output(zero_padding(latent, frames), zero_padding(context, frames), frames)

    def undelayed(self, x: Tensor, lengths: Tensor) -> Output:
        """What training sees: context `t` ends with latent `t`, and the geometry is the encoder's."""
        frames = self.encoder.geometry.frames(lengths)
        latent = zero_padding(self.encoder(x.to(next(self.parameters()).dtype), lengths), frames)
        return Output(latent, self.context(latent)[0], frames)

    def embed(
        self,
        source: Any,
        *,
        sample_rate: int | None = None,
        layer: Layer = "context",
        pool: Literal["none", "mean"] | None = None,
    ) -> Tensor:
        """Features of a file, or of an array (time,) or (time, channels): (frames, dim), or (dim,) pooled.

        An array is taken to be at the model's own rate unless `sample_rate` says otherwise.
        The result is on the CPU.
        """
        require_layer_and_pool(layer, pool, ("none", "mean"))
        pieces = self.stream(layer=layer).over(self._read(source, sample_rate))
        return mean_of(pieces) if pool == "mean" else joined(pieces)

    def stream(self, *, layer: Layer = "context", sample_rate: int | None = None) -> Stream:
        """An object whose `push(chunk)` and `flush()` return frames as they complete."""
        require_layer_and_pool(layer, None, ())
        return Stream(self, layer, sample_rate)

    def frame_times(self, frames: int) -> Tensor:
        """The centre of each of the first `frames` frames, in seconds."""
        return self.geometry.centres(torch.arange(frames, dtype=torch.float64)) / self.sample_rate

    @torch.no_grad()
    def features(
        self, x: Tensor, lengths: Tensor, layer: Layer, chunk_samples: int = CHUNK_SAMPLES
    ) -> Tensor:
        """One layer of `forward` for a batch on the CPU, in chunks so that any length fits the device."""
        chunks, state = [], None
        frames = range(self.encoder.geometry.frames(x.shape[1]))
        for latent in self.latent_chunks(x, lengths, frames, chunk_samples):
            chunk, state = self.context(latent, state) if layer == "context" else (latent, None)
            chunks.append(chunk.cpu())
        return self._align(torch.cat(chunks, dim=1), layer)

    def _align(self, features: Tensor, layer: Layer) -> Tensor:
        delay = self.spec.network.context_delay
        return features[:, delay:] if layer == "context" else features[:, : features.shape[1] - delay]

    def latent_chunks(
        self, x: Tensor, lengths: Tensor, frames: range, chunk_samples: int = CHUNK_SAMPLES
    ) -> Iterator[Tensor]:
        """The encoder's undelayed `frames`, a bounded number at a time."""
        weight, geometry = next(self.parameters()), self.encoder.geometry
        if isinstance(self.encoder, WaveformEncoder) and weight.device.type == "cpu":
            chunk_samples = min(chunk_samples, CPU_WAVEFORM_CHUNK_SAMPLES)
        for first in frames[:: max(1, chunk_samples // geometry.hop)]:
            span = min(max(1, chunk_samples // geometry.hop), frames.stop - first)
            # Frames at a chunk's edges see padding that the whole recording lacks, so cut wider.
            margin = min(first, geometry.edge_frames)
            start = (first - margin) * geometry.hop
            piece = x[:, start : start + geometry.samples(margin + span + geometry.edge_frames)]
            remaining = (lengths - start).clamp(0, piece.shape[1])
            padded = bool(remaining.min() < piece.shape[1])
            yield self.encoder(piece.to(weight), remaining if padded else None)[:, margin : margin + span]

    def _read(self, source: Any, sample_rate: int | None) -> Iterator[np.ndarray]:
        """Blocks at the model's rate, so that a long file is never in memory at once."""
        is_file = isinstance(source, str | os.PathLike)
        name, count = os.fspath(source) if is_file else "the array", 0
        try:
            with (
                open_audio(Path(source).expanduser())
                if is_file
                else self._in_blocks(source, sample_rate) as opened
            ):
                rate, blocks = opened
                converter = Converter(rate, self.sample_rate, self.channels)
                for block in converter.convert(blocks):
                    count += len(block)
                    yield block
            if count < self.geometry.min_samples:
                raise InputError(self._too_short(count))
        except InputError as error:
            hint = " This model takes audio." * (not is_file or Path(name).suffix.lower() in IMAGE_SUFFIXES)
            raise InputError(f"Cannot embed {name}: {error}.{hint}") from None
        if converter.discarded_energy > MUCH_ENERGY:
            warnings.warn(
                f"Resampling {name} from {rate} Hz to the model's {self.sample_rate} Hz discards "
                f"{converter.discarded_energy:.0%} of its energy.",
                stacklevel=5,
            )

    @contextmanager
    def _in_blocks(self, array: Any, rate: int | None) -> Iterator[tuple[int, Iterator[np.ndarray]]]:
        samples = as_samples(array)
        blocks = (samples[start : start + BLOCK_SAMPLES] for start in range(0, len(samples), BLOCK_SAMPLES))
        yield self.sample_rate if rate is None else rate, blocks

    def _too_short(self, samples: int) -> str:
        have, need = (1000 * count / self.sample_rate for count in (samples, self.geometry.min_samples))
        return f"too short: {have:.1f} ms, where one frame needs {need:.1f} ms"


def _build_encoder(spec: ModelSpec, custom: nn.Module | None) -> Encoder:
    network, norm = spec.network, spec.network.encoder_norm == "layer"
    if custom is not None:
        return CustomEncoder(custom, spec.audio.channels)
    if network.encoder == "waveform":
        return WaveformEncoder(spec.audio.channels, network.latent_dim, norm)
    return MelEncoder(
        LogMel(spec.audio),
        network.latent_dim,
        network.encoder_width,
        network.encoder_layers,
        network.mel_stack,
        network.mel_stride,
        norm,
    )


def _build_context(spec: ModelSpec, latent_dim: int) -> RecurrentContext | TransformerContext:
    network = spec.network
    if network.context == "transformer":
        return TransformerContext(
            latent_dim,
            network.context_dim,
            network.context_layers or 2,
            network.attention_heads,
            network.attention_window,
        )
    return RecurrentContext(network.context, latent_dim, network.context_dim, network.context_layers or 1)
