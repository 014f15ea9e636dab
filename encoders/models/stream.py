"""Features of a recording that arrives in chunks."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from encoders.kinds import Layer
from encoders.models.base import Model

# Inference holds activations for this many samples, and frames, of each recording at a time.
CHUNK_SAMPLES, CHUNK_FRAMES = 1 << 18, 1 << 12


class Intake:
    """Turns one recording's chunks into (time, channels). This one is for chunks that already are."""

    def take(self, chunk: Any) -> np.ndarray:
        """Convert the next chunk."""
        return np.asarray(chunk)

    def rest(self) -> np.ndarray | None:
        """End the recording, and give any samples that were held back."""
        return None


class Stream:
    """Together, the frames that `push` and `flush` return are those of `embed`. Memory stays constant.

    The layer `both` is each latent beside the context that ends with it, as in training.
    """

    def __init__(
        self,
        model: Model,
        sample_rate: float,
        channels: int,
        layer: Layer,
        intake: Callable[[], Intake],
    ) -> None:
        self._model, self._channels, self._layer, self._new_intake = model, channels, layer, intake
        self._dim = model.latent_dim * (layer != "context") + model.context_dim * (layer != "latent")
        self.latency = model.geometry.look_ahead / sample_rate
        """Seconds of input past a frame's time that complete it. Resampling adds its own buffer."""
        self._restart()

    def push(self, chunk: Any) -> Tensor:
        """Take (time,) or (time, channels) samples, and return the (frames, dim) that they complete."""
        return self._advance(self._intake.take(chunk), is_last=False)

    def flush(self) -> Tensor:
        """End the recording, and return its last frames. The next chunk starts a new one."""
        frames = self._advance(self._intake.rest(), is_last=True)
        self._restart()
        return frames

    def over(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Yield the frames of one whole recording, piece by piece."""
        yield from map(self.push, blocks)
        yield self.flush()

    def _restart(self) -> None:
        self._intake = self._new_intake()
        # Joined to floats or to whole numbers, this takes their type.
        self._samples, self._dropped = np.zeros((0, self._channels), np.int8), 0
        self._latents_done, self._state = 0, None
        self._held = torch.empty(0, self._dim, dtype=next(self._model.parameters()).dtype)

    @torch.no_grad()
    def _advance(self, samples: np.ndarray | None, is_last: bool) -> Tensor:
        model, geometry = self._model, self._model.encoder.geometry
        if samples is not None:
            self._samples = np.concatenate([self._samples, samples])
        total, first = self._dropped + len(self._samples), self._latents_done
        # Until the end, a frame must not see the padding that the end will get.
        ready = int(geometry.frames(total if is_last else total - geometry.padding))
        x, lengths = torch.from_numpy(self._samples)[None], torch.tensor([len(self._samples)])
        offset, pieces = self._dropped // geometry.hop, [self._held]
        for latent in latent_chunks(model, x, lengths, range(first - offset, ready - offset)):
            piece, self._state = (
                (latent, None) if self._layer == "latent" else model.context(latent, self._state)
            )
            piece = model.reported(piece) if self._layer == "context" else piece
            pieces.append((torch.cat([latent, piece], 2) if self._layer == "both" else piece)[0].cpu())
        self._latents_done = max(first, ready)
        needed_from = min(self._latents_done - geometry.edge_frames, total // geometry.hop) * geometry.hop
        if needed_from > self._dropped:
            self._samples, self._dropped = self._samples[needed_from - self._dropped :].copy(), needed_from

        frames, delay = torch.cat(pieces), model.spec.network.context_delay
        if self._layer == "context":
            return frames[max(0, delay - first) :]
        # A latent belongs to the output only once its delayed context exists too.
        complete = max(0, len(frames) - delay)
        self._held = frames[complete:].clone()
        return frames[:complete]


def latent_chunks(
    model: Model, x: Tensor, lengths: Tensor, frames: range, chunk_samples: int = CHUNK_SAMPLES
) -> Iterator[Tensor]:
    """Yield the encoder's undelayed `frames`, a bounded number at a time."""
    weight, geometry = next(model.parameters()), model.encoder.geometry
    if weight.device.type == "cpu":
        chunk_samples = min(chunk_samples, model.encoder.cpu_chunk_samples)
        chunk_samples = min(chunk_samples, model.encoder.cpu_batch_frames // len(x) * geometry.hop)
    most = min(max(1, chunk_samples // geometry.hop), CHUNK_FRAMES)
    for first in frames[::most]:
        span = min(most, frames.stop - first)
        # Frames at a chunk's edges see padding that the whole recording lacks, so cut wider.
        margin = min(first, geometry.edge_frames)
        start = (first - margin) * geometry.hop
        piece = x[:, start : start + geometry.samples(margin + span + geometry.edge_frames)]
        remaining = (lengths - start).clamp(0, piece.shape[1])
        padded = bool(remaining.min() < piece.shape[1])
        yield model.encoder(model.placed(piece), remaining if padded else None)[:, margin : margin + span]
