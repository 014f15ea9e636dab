"""Text and events, as their model reads them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.corpus import Corpus
from cpc.data.held import HeldSamples
from cpc.data.recordings import Recording
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import Extractor
from cpc.modalities.tokens.corpus import read_all_documents, token_corpus
from encoders.errors import InputError
from encoders.io.files import write_atomically
from encoders.io.tokens import tokenise
from encoders.models.tokens import TokenModel, as_symbols
from encoders.networks.token_encoders import NO_WORD, UNKNOWN

# The input control counts rarer tokens as one.
INPUT_TOKENS = 1024
# Fine-tuning makes this share of the tokens unknown.
DROPPED_TOKENS = 0.1


class TokenSource(SequenceSource):
    """Reads text files, tables and arrays of tokens."""

    model: TokenModel
    batch_samples, speed_unit, time_unit = 1 << 13, "tokens/s", "tokens"

    def open(self) -> Corpus:
        self._documents = read_all_documents(self.config, self.model.spec)
        return token_corpus(self._documents, self.model, self.config)

    def words(self, recording: Recording) -> Sequence[str]:
        """Give a recording's tokens as they were typed, whether or not the model knows them."""
        length = self.corpus.samples.lengths[recording.source]
        tokens = tokenise(self._documents.whole(recording.source), self.model.spec.text.tokens or "words")
        # The model's frames may be sentences or parts of words.
        return tokens[
            recording.start * len(tokens) // length : -(
                -(recording.start + recording.length) * len(tokens) // length
            )
        ]

    def holds_several(self, array: Any) -> bool:
        return bool(array.ndim > 1)

    def write(self, given: Any, stem: Path, sample_rate: float | None = None) -> Path:
        self.model.intake(sample_rate)  # It refuses a rate.
        content, unit = as_symbols(given), self.model.spec.text.tokens or "words"
        text = content if isinstance(content, str) else ("" if unit == "characters" else " ").join(content)
        # As text, an event such as "door open" would be read back as two.
        if unit == "symbols" and tokenise(text, unit) != tokenise(content, unit):
            np.save(path := stem.with_suffix(".npy"), np.array(content))
        else:
            write_atomically(path := stem.with_suffix(".jsonl"), f"{json.dumps({'text': text})}\n".encode())
        return path

    def excerpt(self, recording: Recording) -> list[str]:
        return list(self.words(recording))

    def nearest_frames(self, own: Recording, other: SequenceSource, recording: Recording) -> np.ndarray:
        if own.length != recording.length:
            raise InputError(
                "The two models cut the text into other tokens, so only whole texts can be compared."
            )
        return super().nearest_frames(own, other, recording)

    def frame_names(self, recording: Recording) -> list[str]:
        """Spell out each frame, as the model reads it."""
        samples = self.corpus.samples
        assert isinstance(samples, HeldSamples)
        return [
            " ".join(samples.names[n] for n in row if n != NO_WORD) for row in self.corpus.read(recording)
        ]

    def raw_input(self, pool: str) -> Extractor:
        """Extract one-hot tokens, which pool to a bag of words."""
        dim = min(self.model.size, INPUT_TOKENS)

        def extract(x: Tensor, _: Tensor) -> Tensor:
            x = self.model.checked(x)
            x = x if self.model.name is None else x % dim  # Only our own numbers go by frequency.
            shares = (x != NO_WORD) / (x != NO_WORD).sum(2, keepdim=True).clamp_min(1)
            return torch.zeros(*x.shape[:2], dim).scatter_add_(
                2, torch.where((x > 0) & (x < dim), x, 0), shares
            )

        return Extractor(extract, dim)

    def for_tuning(
        self, x: Tensor, lengths: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Make some tokens unknown, and crop nothing."""
        if rng is None or self.model.is_lexinvariant or self.model.name:
            return x, lengths
        return x.masked_fill(
            torch.from_numpy(rng.random(x.shape) < DROPPED_TOKENS) & (x > 0), UNKNOWN
        ), lengths

    def place(self, recording: Recording, sample: int) -> str:
        return f"{'sentence' if self.model.by_sentence else 'token'} {recording.start + sample + 1:,}"

    def exhibit(self, recording: Recording, frames: range) -> str:
        return " ".join(self.frame_names(self.cut(recording, frames)))
