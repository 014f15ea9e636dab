"""What the models of audio, series and tokens share: an encoder under a context."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.geometry import DelayedGeometry
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.output import Output, joined
from encoders.models.pooling import POOLS_OVER_TIME, pool_padded, pool_pieces, pool_portably, statistics_of
from encoders.models.stream import CHUNK_SAMPLES, Intake, Stream, latent_chunks
from encoders.networks.base import Encoder
from encoders.networks.bidirectional import BidirectionalContext
from encoders.networks.custom import CustomContext, CustomEncoder, CustomModules
from encoders.networks.layers import zero_padding
from encoders.spec import ModelSpec


class SequenceModel(Model):
    """Inside, every input is (batch, time, channels). A token is a sample, and comes once a second."""

    pools = ("none", *POOLS_OVER_TIME)
    max_default_features = 4096  # Three statistics of a map that keeps its bands apart.

    def __init__(self, spec: ModelSpec, custom: CustomModules, sample_rate: float, channels: int) -> None:
        super().__init__(spec, custom)
        self.sample_rate, self.channels = sample_rate, channels
        self._stack(
            self._built_in_encoder() if custom.encoder is None else self._adapted(custom.encoder),
            CustomContext,
        )
        self.geometry = DelayedGeometry.of(self.encoder.geometry, spec.network.context_delay)

    def _adapted(self, encoder: nn.Module) -> Encoder:
        return CustomEncoder(encoder, self.channels)

    def checked(self, x: Any) -> Tensor:
        """Convert a user's batch to what the encoder takes, or refuse it."""
        raise NotImplementedError

    def read(self, source: Any, sample_rate: float | None, **reading: Any) -> Iterator[np.ndarray]:
        """Yield a file or array as blocks of (time, channels), ready for the encoder."""
        raise NotImplementedError

    def intake(self, sample_rate: float | None) -> Intake:
        """Give the object that makes a stream's chunks ready for the encoder."""
        raise NotImplementedError

    def duration(self, samples: int) -> str:
        """Put a number of samples into words, for messages."""
        raise NotImplementedError

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Output:
        """Compute the latents and contexts of a batch, with a gradient.

        x is (batch, time, channels) at `sample_rate`, and lengths is (batch,), in samples.
        """
        x, lengths = self._checked_batch(x, lengths)
        out, frames = self.undelayed(x, lengths), self.geometry.frames(lengths)
        latent, context = (
            self._align(out.latent, "latent"),
            self._align(self.reported(out.context), "context"),
        )
        return Output(zero_padding(latent, frames), zero_padding(context, frames), frames)

    def _checked_batch(self, x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        x = self.checked(x)
        if x.shape[1] < self.geometry.min_samples:
            raise InputError(f"The batch is {self.too_short(x.shape[1])}.")
        lengths = torch.full((len(x),), x.shape[1]) if lengths is None else torch.as_tensor(lengths)
        if lengths.shape != (len(x),) or lengths.is_floating_point() or lengths.max() > x.shape[1]:
            raise InputError(f"lengths must be {len(x)} whole sample counts of at most {x.shape[1]}.")
        return x, lengths

    def embed(
        self,
        source: Any,
        *,
        sample_rate: float | None = None,
        layer: Layer | int = "context",
        pool: str | None = None,
        **reading: Any,
    ) -> Tensor:
        """Compute the features of a file, or of an array (time,) or (time, channels).

        The result is on the CPU. It is (frames, dim), or one vector with a `pool` such as "mean-std".
        An array is taken to be at the model's own rate unless `sample_rate` says otherwise. `reading` takes
        the flags that say how to read a table.

            frames = model.embed("clip.flac")  # (frames, model.context_dim)
            vector = model.embed(samples, sample_rate=44_100, pool="mean")
        """
        self.require_pool(pool)
        layer = self.choose_layer(layer)
        pieces = self.pieces(self.read(source, sample_rate, **reading), layer)
        return joined(pieces) if pool in (None, "none") else pool_pieces(pieces, str(pool))

    def stream(self, *, layer: Layer = "context", sample_rate: float | None = None) -> Stream:
        """Start a stream, whose `push(chunk)` and `flush()` return (frames, dim) as they complete.

        Together, those frames are the ones that `embed` gives for the whole recording.

            stream = model.stream(sample_rate=48_000)
            frames = [stream.push(chunk) for chunk in chunks] + [stream.flush()]
        """
        layer = self.choose_layer(layer)
        if self.spec.network.is_masked:
            raise InputError(
                "This model was trained with --objective masked. Its context looks ahead, so it cannot "
                "stream. Call `embed` on whole recordings."
            )
        return Stream(self, self.sample_rate, self.channels, layer, lambda: self.intake(sample_rate))

    def pieces(self, blocks: Iterable[np.ndarray], layer: Layer) -> Iterator[Tensor]:
        """Yield the frames of one recording whose blocks are ready for the encoder, in bounded memory."""
        if layer == "latent" or not self.spec.network.is_masked:
            return Stream(self, self.sample_rate, self.channels, layer, Intake).over(blocks)
        return self._contexts_both_ways(self.pieces(blocks, "latent"))

    def _contexts_both_ways(self, latents: Iterator[Tensor]) -> Iterator[Tensor]:
        assert isinstance(self.context, BidirectionalContext)
        margin, held, done = self.context.field - 1, torch.zeros(0, self.latent_dim), 0
        for piece in itertools.chain(latents, [None]):
            held = held if piece is None else torch.cat([held, piece])
            if (ready := len(held) - (0 if piece is None else margin)) > done:
                with torch.no_grad():
                    context = self.reported(self.context(self.placed(held)[None])[0][0, done:ready]).cpu()
                yield context
                held, done = held[max(0, ready - margin) :], min(ready, margin)

    def latent_shape(self, samples: int) -> tuple[int, ...]:
        return (int(self.encoder.geometry.frames(samples)),)

    def look_ahead(self, layer: Layer) -> float | None:
        # A latent's frames wait for their delayed contexts, but do not see what those do.
        if layer == "latent":
            return self.encoder.geometry.look_ahead
        return None if self.spec.network.is_masked else self.geometry.look_ahead

    def count_frames(self, lengths: np.ndarray) -> np.ndarray:
        return self.encoder.geometry.frames(lengths)

    def summarise(
        self, latent: Tensor, frames: Tensor, hidden: Tensor | None = None, unused: int = 0
    ) -> Tensor:
        # Only a context that looks ahead needs to know where the padding starts.
        return (
            self.context(latent, frames, hidden) if self.spec.network.is_masked else self.context(latent)
        )[0]

    def pooled(self, x: Tensor, lengths: Tensor, layer: Layer, pool: str) -> Tensor:
        out = self(x, lengths)
        return pool_padded(getattr(out, layer), out.lengths, pool)

    def portable(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        x, lengths = inputs
        latent, frames = self.encoder.portable(x, lengths), self.geometry.frames(lengths)
        context, delay = self.reported(self.context.portable(latent, frames)), self.spec.network.context_delay
        kept = torch.arange(latent.shape[1] - delay)
        return zero_padding(latent[:, kept], frames), zero_padding(context[:, kept + delay], frames), frames

    def portable_pooled(self, x: Tensor, layer: Layer, pool: str) -> Tensor:
        self.require_own("Export to ONNX")
        frames = self.portable(x, torch.full((x.shape[0],), x.shape[1]))[layer == "context"]
        return pool_portably(frames, statistics_of(pool))

    def input_facts(self) -> dict[str, object]:
        lists = {"signals": self.spec.series.signals, "vocabulary": self.spec.text.vocabulary}
        return {
            "sample_rate": self.sample_rate,
            "hop": self.geometry.hop,
            "min_samples": self.geometry.min_samples,
            "first_frame_seconds": float(self.frame_times(1)),
            **{name: json.dumps(values) for name, values in lists.items() if values},
        }

    def too_short(self, samples: int) -> str:
        """Say by how much so many samples fall short of one frame."""
        needed = self.duration(self.geometry.min_samples)
        return f"too short: {self.duration(samples)}, where one frame needs {needed}"

    def undelayed(self, x: Tensor, lengths: Tensor) -> Output:
        frames = self.encoder.geometry.frames(lengths)
        latent = zero_padding(
            self.encoder(x.to(next(self.parameters()).dtype) if x.is_floating_point() else x, lengths), frames
        )
        return Output(latent, self.summarise(latent, frames), frames)

    def frame_times(self, frames: int) -> Tensor:
        """Give the centre of each of the first `frames` frames, in seconds."""
        return self.geometry.centres(torch.arange(frames, dtype=torch.float64)) / self.sample_rate

    @torch.no_grad()
    def features(
        self, x: Tensor, lengths: Tensor, layer: Layer | Sequence[Layer], chunk_samples: int = CHUNK_SAMPLES
    ) -> Tensor:
        """Compute a layer of `forward` for a batch on the CPU, in chunks that fit the device.

        Several layers cost one pass, and stand side by side.
        """
        layers, state = [layer] if isinstance(layer, str) else layer, None
        chunks: dict[Layer, list[Tensor]] = {name: [] for name in layers}
        frames = range(self.encoder.geometry.frames(x.shape[1]))
        latents: Iterable[Tensor] = latent_chunks(self, x, lengths, frames, chunk_samples)
        if "context" in chunks and self.spec.network.is_masked:
            latents = [torch.cat(list(latents), 1)]
        for latent in latents:
            if "latent" in chunks:
                chunks["latent"].append(latent.cpu())
            if "context" in chunks and self.spec.network.is_masked:
                context = self.summarise(latent, self.geometry.frames(lengths))
                chunks["context"].append(self.reported(context).cpu())
            elif "context" in chunks:
                context, state = self.context(latent, state)
                chunks["context"].append(self.reported(context).cpu())
        whole = [self._align(torch.cat(own, 1), name) for name, own in chunks.items()]
        return whole[0] if len(whole) == 1 else torch.cat(whole, 2)

    def _align(self, features: Tensor, layer: Layer) -> Tensor:
        delay = self.spec.network.context_delay
        return features[:, delay:] if layer == "context" else features[:, : features.shape[1] - delay]
