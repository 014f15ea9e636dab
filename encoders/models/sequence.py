"""What the models of audio, series and tokens share: an encoder under a context."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.geometry import DelayedGeometry
from encoders.kinds import Layer
from encoders.models.output import Output, joined, pooled, require_layer_and_pool
from encoders.models.stream import Intake, Stream, StreamLayer
from encoders.networks.bidirectional import BidirectionalContext
from encoders.networks.causal_transformer import RecurrentContext, TransformerContext
from encoders.networks.waveform import WaveformEncoder, zero_padding
from encoders.spec import ModelSpec

# Inference holds activations for this many samples, and frames, of each recording at a time.
CHUNK_SAMPLES, CHUNK_FRAMES = 1 << 18, 1 << 12
# The waveform encoder's activations are then small enough for the allocator to reuse.
CPU_WAVEFORM_CHUNK_SAMPLES = 1 << 17


class SequenceModel(nn.Module):
    """Inside, every input is (batch, time, channels). A token is a sample, and comes once a second."""

    def __init__(self, spec: ModelSpec, encoder: Any, sample_rate: float, channels: int) -> None:
        super().__init__()
        self.spec, self.sample_rate, self.channels, self.encoder = spec, sample_rate, channels, encoder
        self.context = _build_context(spec, self.encoder.dim)
        self.geometry = DelayedGeometry.of(self.encoder.geometry, spec.network.context_delay)
        self.latent_dim: int = self.encoder.dim
        self.context_dim = spec.network.context_dim

    def checked(self, x: Any) -> Tensor:
        """A user's batch as the encoder takes it."""
        raise NotImplementedError

    def read(self, source: Any, sample_rate: float | None, **reading: Any) -> Iterator[np.ndarray]:
        """A file or array as blocks of (time, channels), ready for the encoder."""
        raise NotImplementedError

    def intake(self, sample_rate: float | None) -> Intake:
        """What makes a stream's chunks ready for the encoder."""
        raise NotImplementedError

    def duration(self, samples: int) -> str:
        """For messages."""
        raise NotImplementedError

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Output:
        """x is (batch, time, channels) at `sample_rate`; lengths is (batch,), in samples."""
        x = self.checked(x)
        if x.shape[1] < self.geometry.min_samples:
            raise InputError(f"The batch is {self.too_short(x.shape[1])}.")
        lengths = torch.full((len(x),), x.shape[1]) if lengths is None else torch.as_tensor(lengths)
        if lengths.shape != (len(x),) or lengths.is_floating_point() or lengths.max() > x.shape[1]:
            raise InputError(f"lengths must be {len(x)} whole sample counts of at most {x.shape[1]}.")
        out, frames = self.undelayed(x, lengths), self.geometry.frames(lengths)
        latent, context = self._align(out.latent, "latent"), self._align(out.context, "context")
        return Output(zero_padding(latent, frames), zero_padding(context, frames), frames)

    def embed(
        self,
        source: Any,
        *,
        sample_rate: float | None = None,
        layer: Layer = "context",
        pool: str | None = None,
        **reading: Any,
    ) -> Tensor:
        """Features of a file, or of an array (time,) or (time, channels): (frames, dim), or (dim,) pooled.

        An array is taken to be at the model's own rate unless `sample_rate` says otherwise.
        `reading` takes the flags that say how to read a table. The result is on the CPU.
        """
        require_layer_and_pool(layer, pool, ("none", "mean", "mean-std"))
        pieces = self.pieces(self.read(source, sample_rate, **reading), layer)
        return joined(pieces) if pool in (None, "none") else pooled(pieces, str(pool))

    def stream(self, *, layer: Layer = "context", sample_rate: float | None = None) -> Stream:
        """An object whose `push(chunk)` and `flush()` return frames as they complete."""
        require_layer_and_pool(layer, None, ())
        if self.spec.network.is_masked:
            raise InputError(
                "This model was trained with --objective masked. Its context looks ahead, so it cannot "
                "stream. Call `embed` on whole recordings."
            )
        return Stream(self, layer, lambda: self.intake(sample_rate))

    def pieces(self, blocks: Iterable[np.ndarray], layer: StreamLayer) -> Iterator[Tensor]:
        """The frames of one recording whose blocks are ready for the encoder, in bounded memory."""
        if layer == "latent" or not self.spec.network.is_masked:
            return Stream(self, layer, Intake).over(blocks)
        return self._contexts_both_ways(self.pieces(blocks, "latent"))

    def _contexts_both_ways(self, latents: Iterator[Tensor]) -> Iterator[Tensor]:
        assert isinstance(self.context, BidirectionalContext)
        margin, held, done = self.context.field - 1, torch.zeros(0, self.latent_dim), 0
        for piece in itertools.chain(latents, [None]):
            held = held if piece is None else torch.cat([held, piece])
            if (ready := len(held) - (0 if piece is None else margin)) > done:
                with torch.no_grad():
                    context = self.context(self.placed(held)[None])[0][0, done:ready].cpu()
                yield context
                held, done = held[max(0, ready - margin) :], min(ready, margin)

    def summarise(self, latent: Tensor, frames: Tensor) -> Tensor:
        """Only a context that looks ahead needs to know where the padding starts."""
        return self.context(latent, frames if self.spec.network.is_masked else None)[0]

    def placed(self, x: Tensor) -> Tensor:
        weight = next(self.parameters())
        return x.to(weight) if x.is_floating_point() else x.to(weight.device)

    def too_short(self, samples: int) -> str:
        needed = self.duration(self.geometry.min_samples)
        return f"too short: {self.duration(samples)}, where one frame needs {needed}"

    def undelayed(self, x: Tensor, lengths: Tensor) -> Output:
        """What training sees: context `t` ends with latent `t`, and the geometry is the encoder's."""
        frames = self.encoder.geometry.frames(lengths)
        latent = zero_padding(
            self.encoder(x.to(next(self.parameters()).dtype) if x.is_floating_point() else x, lengths), frames
        )
        return Output(latent, self.summarise(latent, frames), frames)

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
        latents = self.latent_chunks(x, lengths, frames, chunk_samples)
        if layer == "context" and self.spec.network.is_masked:
            return self.summarise(torch.cat(list(latents), 1), self.geometry.frames(lengths)).cpu()
        for latent in latents:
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
        most = min(max(1, chunk_samples // geometry.hop), CHUNK_FRAMES)
        for first in frames[::most]:
            span = min(most, frames.stop - first)
            # Frames at a chunk's edges see padding that the whole recording lacks, so cut wider.
            margin = min(first, geometry.edge_frames)
            start = (first - margin) * geometry.hop
            piece = x[:, start : start + geometry.samples(margin + span + geometry.edge_frames)]
            remaining = (lengths - start).clamp(0, piece.shape[1])
            padded = bool(remaining.min() < piece.shape[1])
            yield self.encoder(self.placed(piece), remaining if padded else None)[:, margin : margin + span]


def _build_context(
    spec: ModelSpec, latent_dim: int
) -> RecurrentContext | TransformerContext | BidirectionalContext:
    network = spec.network
    if network.is_masked:
        return BidirectionalContext(latent_dim, network)
    if network.context == "transformer":
        return TransformerContext(
            latent_dim,
            network.context_dim,
            network.context_depth,
            network.attention_heads,
            network.attention_window,
        )
    return RecurrentContext(network.context, latent_dim, network.context_dim, network.context_depth)
