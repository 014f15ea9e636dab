"""The model of text and events that users hold. It carries its vocabulary."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.io.arrays import as_text, read_arrays
from encoders.io.tables.reading import Reading
from encoders.io.tokens import read_documents, sentences, tokenise
from encoders.kinds import ARRAY_SUFFIXES, AUDIO_SUFFIXES, IMAGE_SUFFIXES, TOKEN_SUFFIXES, Layer
from encoders.messages import counted
from encoders.models.sequence import SequenceModel
from encoders.models.stream import CHUNK_FRAMES, CHUNK_SAMPLES, Intake, Stream
from encoders.networks.base import Encoder
from encoders.networks.custom import CustomModules
from encoders.networks.token_encoders import (
    NO_WORD,
    UNKNOWN,
    by_first_appearance,
    require_few_symbols,
)
from encoders.spec import ModelSpec


class TokenModel(SequenceModel):
    """This is a model of text or events. It splits text into tokens, and numbers them by its `vocabulary`."""

    def __init__(self, spec: ModelSpec, custom: CustomModules) -> None:
        text, by_sentence = spec.text, spec.network.encoder == "sentence"
        super().__init__(spec, custom, 1, text.sentence_words if by_sentence else 1)
        self.vocabulary, self.is_lexinvariant, self.by_sentence = (
            text.vocabulary,
            text.lexinvariant,
            by_sentence,
        )
        self.size = text.alphabet or 1 if text.lexinvariant else len(text.vocabulary) + 1
        """How many different tokens it predicts among."""
        self.symbols = 0 if by_sentence or text.lexinvariant else self.size
        if spec.network.is_continued:  # A frame is then a piece of several of that model's own tokens.
            self.size, self.symbols = cast(Any, custom.encoder).pretrained.size, 0
        self._numbers = {token: number for number, token in enumerate(text.vocabulary, 1)}

    def _adapted(self, encoder: nn.Module) -> Encoder:
        if self.spec.network.is_continued:
            return super()._adapted(encoder)
        raise InputError("A model of tokens cannot take your own encoder. Leave --encoder out.")

    def card(self, quote: Callable[[str], str]) -> dict[str, str]:
        known = "of any names" if self.is_lexinvariant else f"from a vocabulary of {len(self.vocabulary):,}"
        return {"Input": f"{str(self.spec.text.tokens).title()}, {known}"}

    def encode(self, content: Any) -> Tensor:
        """Turn text, or a sequence of symbols, into the numbers (time, channels) that the model takes."""
        return torch.from_numpy(self.intake(None).take(content))

    def numbers(self, content: str | Sequence[str], names: dict[str, int]) -> np.ndarray:
        """Number the tokens, as (time, channels).

        A lexinvariant model has no vocabulary, and adds the symbols that it meets to `names`.
        """
        unit = self.spec.text.tokens or "words"
        if self.by_sentence:
            parts = sentences(content) if isinstance(content, str) else content
            rows = np.full((len(parts), self.channels), NO_WORD)
            for row, part in zip(rows, parts, strict=True):
                words = tokenise(part, unit)[: self.channels]
                row[: len(words)] = [self._numbers.get(word, UNKNOWN) for word in words]
            return rows
        tokens = tokenise(content, unit)
        if self.is_lexinvariant:
            return np.array([names.setdefault(token, len(names)) for token in tokens], np.int64)[:, None]
        known, fold = self._numbers, unit == "words"
        return np.array([known.get(t.casefold() if fold else t, UNKNOWN) for t in tokens], np.int64)[:, None]

    def checked(self, x: Any) -> Tensor:
        x = x[..., None] if isinstance(x, Tensor) and x.ndim == 2 else x
        if not isinstance(x, Tensor) or x.ndim != 3 or x.shape[2] != self.channels or x.is_floating_point():
            raise InputError(
                f"The model takes whole numbers of shape (batch, time, {self.channels}), as `encode` gives "
                f"them; not {getattr(x, 'dtype', type(x))} {tuple(getattr(x, 'shape', ()))}."
            )
        if self.is_lexinvariant:
            return by_first_appearance(x)
        if x.numel() and not (NO_WORD if self.by_sentence else 0) <= x.min() <= x.max() < self.size:
            raise InputError(
                f"The model's tokens have the numbers 0 to {self.size - 1}. Get them from `encode`."
            )
        return x.long()

    def features(
        self, x: Tensor, lengths: Tensor, layer: Layer | Sequence[Layer], chunk_samples: int = CHUNK_SAMPLES
    ) -> Tensor:
        return super().features(self.checked(x), lengths, layer, chunk_samples)

    def pieces(self, blocks: Iterable[np.ndarray], layer: Layer) -> Iterator[Tensor]:
        cut = (
            block[start : start + CHUNK_FRAMES]
            for block in blocks
            for start in range(0, len(block), CHUNK_FRAMES)
        )
        if self.is_lexinvariant:
            return Stream(self, self.sample_rate, self.channels, layer, lambda: _TokenIntake(self)).over(cut)
        return super().pieces(cut, layer)

    def duration(self, samples: int) -> str:
        return counted(samples, "sentence" if self.by_sentence else "token")

    def intake(self, sample_rate: float | None) -> Intake:
        if sample_rate is not None:
            raise InputError("Tokens have no sample rate. Leave it out.")
        return _TokenIntake(self)

    def read(self, source: Any, sample_rate: float | None, **reading: Any) -> Iterator[np.ndarray]:
        numbers = self.intake(sample_rate).take(self.content(source, **reading))
        if len(numbers) < self.geometry.min_samples:
            raise InputError(f"Cannot embed this sequence: {self.too_short(len(numbers))}.")
        return iter([numbers])

    def content(self, source: Any, **reading: Any) -> str | list[str]:
        """Give the text or the symbols of anything that `embed` takes."""
        asked = Reading.of(reading)  # For text too, so that a mistyped argument is refused.
        if isinstance(source, os.PathLike) or (isinstance(source, str) and _names_a_file(source)):
            source = self._read_file(Path(source).expanduser(), asked)
        return as_symbols(source)

    def _read_file(self, path: Path, reading: Reading) -> Any:
        if path.suffix.lower() not in TOKEN_SUFFIXES or not path.is_file():
            cause = "this model takes text and tokens" if path.is_file() else "no such file"
            raise InputError(f"Cannot embed {path}: {cause}.")
        found: list[Any]
        if path.suffix.lower() in ARRAY_SUFFIXES:
            found = list(read_arrays(path).values())
        else:
            documents = read_documents(path, reading.over(self.spec.read_with), self.spec.text.tokens)
            found = [document.content for document in documents]
        if len(found) != 1:
            raise InputError(f"{path} holds {len(found):,} sequences. Pass one at a time, or use cpc embed.")
        return found[0]


def _names_a_file(text: str) -> bool:
    """A mistyped file name must not be embedded as text, and text that ends in a file's name is no file."""
    suffix = os.path.splitext(text)[1].lower()  # noqa: PTH122
    is_named_so = suffix in TOKEN_SUFFIXES | AUDIO_SUFFIXES | IMAGE_SUFFIXES
    return is_named_so and (not re.search(r"\s", text) or os.path.isfile(text))  # noqa: PTH113


def as_symbols(content: Any) -> str | list[str]:
    """Give text as it is, and anything else as a list of symbols."""
    if isinstance(content, str):
        return content
    values = np.asarray(content.numpy(force=True) if isinstance(content, Tensor) else content, object)
    values = values[:, 0] if values.shape[1:] == (1,) else np.atleast_1d(values)
    if values.ndim != 1 or not all(_is_symbol(value) for value in values):
        raise InputError("Expected text, or one sequence of symbols that are text or whole numbers.")
    return [as_text(value) for value in values]


def _is_symbol(value: object) -> bool:
    return isinstance(value, str | bytes | int | np.integer) or (
        isinstance(value, float) and value.is_integer()
    )


class _TokenIntake(Intake):
    """A chunk of text ends a token, and a sentence."""

    def __init__(self, model: TokenModel) -> None:
        self._model, self._names = model, dict[str, int]()

    def take(self, chunk: Any) -> np.ndarray:
        numbers = self._model.numbers(as_symbols(chunk), self._names)
        require_few_symbols(len(self._names))
        return numbers
