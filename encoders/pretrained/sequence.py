"""Pretrained transformers over time. They see a whole chunk at once, so long input goes in chunks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.output import Output
from encoders.models.pooling import pool_padded
from encoders.models.sequence import SequenceModel
from encoders.pretrained.base import Pretrained
from encoders.spec import ModelSpec

# This share at each inner end of a chunk gives context only. Its frames come from the chunk beside it.
MARGIN_SHARE = 0.1


class PretrainedSequence(Pretrained, SequenceModel):
    """A subclass sets `geometry` and `chunk_samples`, and defines `_encode`."""

    chunk_samples: int

    def __init__(self, name: str, spec: ModelSpec, net: Any, sample_rate: int) -> None:
        widths = dict.fromkeys(range(net.config.num_hidden_layers + 1), net.config.hidden_size)
        super().__init__(name, spec, net, widths)
        self.sample_rate, self.channels = sample_rate, 1

    def _encode(self, chunks: Sequence[Tensor], layers: Sequence[Layer]) -> list[Tensor]:
        """Map each chunk (time,) to its (frames, dim), with the layers side by side."""
        raise NotImplementedError

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Output:
        """Compute the first and the last layer of a batch (batch, time, 1), as `latent` and `context`."""
        x, lengths = self._checked_batch(x, lengths)
        both = self._padded(x, lengths, [self.layers[0], self.layers[-1]])
        return Output(
            both[..., : self.latent_dim], both[..., self.latent_dim :], self.geometry.frames(lengths)
        )

    def stream(self, *, layer: Layer = "context", sample_rate: float | None = None) -> NoReturn:
        """Refuse, because every frame sees those after it."""
        raise InputError(f"{self.name} looks ahead, so it cannot stream. Call `embed` on whole recordings.")

    @torch.no_grad()
    def pieces(self, blocks: Iterable[np.ndarray], layer: Layer) -> Iterator[Tensor]:
        for piece in self._in_chunks(
            (torch.tensor(block[:, 0]) for block in blocks), [self.choose_layer(layer)]
        ):
            yield piece.cpu()

    @torch.no_grad()
    def features(
        self, x: Tensor, lengths: Tensor, layer: Layer | Sequence[Layer], chunk_samples: int = 0
    ) -> Tensor:
        layers = [layer] if isinstance(layer, str) else layer
        return self._padded(x, lengths, list(map(self.choose_layer, layers))).cpu()

    def pooled(self, x: Tensor, lengths: Tensor, layer: Layer, pool: str) -> Tensor:
        return pool_padded(self._padded(x, lengths, [layer]), self.geometry.frames(lengths), pool)

    def _padded(self, x: Tensor, lengths: Tensor, layers: Sequence[Layer]) -> Tensor:
        rows = [row[:length, 0] for row, length in zip(x, lengths.tolist(), strict=True)]
        if min(map(len, rows)) < self.geometry.min_samples:
            raise InputError(f"An item of the batch is {self.too_short(min(map(len, rows)))}.")
        if x.shape[1] <= self.chunk_samples:
            found = self._encode(rows, layers)
        else:
            found = [torch.cat(list(self._in_chunks([row], layers))) for row in rows]
        padded = pad_sequence(found, batch_first=True)
        return F.pad(padded, (0, 0, 0, self.geometry.frames(x.shape[1]) - padded.shape[1]))

    def _in_chunks(self, blocks: Iterable[Tensor], layers: Sequence[Layer]) -> Iterator[Tensor]:
        frames, held, done = self.geometry.frames(self.chunk_samples), None, 0
        margin = max(1, int(MARGIN_SHARE * frames))
        for block in blocks:
            held = block if held is None else torch.cat([held, block])
            while len(held) > self.chunk_samples:
                yield self._encode([held[: self.chunk_samples]], layers)[0][done : frames - margin]
                held, done = held[(frames - 2 * margin) * self.geometry.hop :], margin
        if held is not None:
            yield self._encode([held], layers)[0][done:]
