"""Features of a recording that arrives in chunks."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from encoders.audio import Converter, as_samples
from encoders.errors import InputError
from encoders.output import Layer

if TYPE_CHECKING:
    from encoders.audio_model import AudioModel


class Stream:
    """Together, the frames that `push` and `flush` return are those of `embed`. Memory stays constant."""

    def __init__(self, model: "AudioModel", layer: Layer, sample_rate: int | None) -> None:
        self._model, self._layer, self._rate = (
            model,
            layer,
            model.sample_rate if sample_rate is None else sample_rate,
        )
        self._dim = model.latent_dim if layer == "latent" else model.context_dim
        self.latency = model.geometry.look_ahead / model.sample_rate
        """Seconds of audio past a frame's time that complete it. Resampling adds its own buffer."""
        try:
            self._restart()
        except InputError as error:
            raise InputError(f"Cannot stream this audio: {error}.") from None

    def push(self, chunk: Any) -> Tensor:
        """Take (time,) or (time, channels) samples, and return the (frames, dim) that they complete."""
        try:
            samples = self._converter.convert_block(as_samples(chunk, may_be_tiny=True))
        except InputError as error:
            raise InputError(f"Cannot take this chunk of audio: {error}.") from None
        return self._advance(samples, is_last=False)

    def flush(self) -> Tensor:
        """End the recording, and return its last frames. The next chunk starts a new one."""
        frames = self._advance(self._converter.finish(), is_last=True)
        self._restart()
        return frames

    def over(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """The frames of one whole recording, piece by piece."""
        yield from map(self.push, blocks)
        yield self.flush()

    def _restart(self) -> None:
        self._converter = Converter(self._rate, self._model.sample_rate, self._model.channels)
        self._samples, self._dropped = np.zeros((0, self._model.channels), np.float32), 0
        self._latents_done, self._state = 0, None
        self._held = torch.empty(0, self._dim, dtype=next(self._model.parameters()).dtype)

    @torch.no_grad()
    def _advance(self, samples: np.ndarray, is_last: bool) -> Tensor:
        model, geometry = self._model, self._model.encoder.geometry
        self._samples = np.concatenate([self._samples, samples])
        total, first = self._dropped + len(self._samples), self._latents_done
        # Until the end, a frame must not see the padding that the end will get.
        ready = int(geometry.frames(total if is_last else total - geometry.padding))
        x, lengths = torch.from_numpy(self._samples)[None], torch.tensor([len(self._samples)])
        offset, pieces = self._dropped // geometry.hop, [self._held]
        for latent in model.latent_chunks(x, lengths, range(first - offset, ready - offset)):
            piece, self._state = (
                model.context(latent, self._state) if self._layer == "context" else (latent, None)
            )
            pieces.append(piece[0].cpu())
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
