"""Features of a recording that arrives in chunks."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from encoders.models.sequence import SequenceModel

# `both` is each latent beside the context that ends with it, as in training.
StreamLayer = Literal["context", "latent", "both"]


class Intake:
    """Turns one recording's chunks into (time, channels). This one is for chunks that already are."""

    def take(self, chunk: Any) -> np.ndarray:
        return np.asarray(chunk)

    def rest(self) -> np.ndarray | None:
        return None


class Stream:
    """Together, the frames that `push` and `flush` return are those of `embed`. Memory stays constant."""

    def __init__(self, model: "SequenceModel", layer: StreamLayer, intake: Callable[[], Intake]) -> None:
        self._model, self._layer, self._new_intake = model, layer, intake
        self._dim = model.latent_dim * (layer != "context") + model.context_dim * (layer != "latent")
        self.latency = model.geometry.look_ahead / model.sample_rate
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
        """The frames of one whole recording, piece by piece."""
        yield from map(self.push, blocks)
        yield self.flush()

    def _restart(self) -> None:
        self._intake = self._new_intake()
        # Joined to floats or to whole numbers, this takes their type.
        self._samples, self._dropped = np.zeros((0, self._model.channels), np.int8), 0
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
        for latent in model.latent_chunks(x, lengths, range(first - offset, ready - offset)):
            piece, self._state = (
                (latent, None) if self._layer == "latent" else model.context(latent, self._state)
            )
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
