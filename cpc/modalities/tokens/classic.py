"""Classic features of text and events: TF-IDF of tokens and of short runs of them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor

from cpc.data.compact import spread
from cpc.data.recordings import Recording
from cpc.modalities.classic import Classic
from encoders.io.tokens import tokenise

MOST_TERMS_OF_ITEM, MOST_TERMS_OF_FRAME, MEASURED_ITEMS = 4000, 1000, 100_000
LONGEST_RUN = {"characters": 4, "words": 2, "symbols": 2}
# A frame's terms are its own token and so many before it, each with its distance.
EARLIER_TOKENS = 2


class TfIdf(Classic):
    """Keeps the commonest terms of the training items."""

    title, has_one_unit = "TF-IDF", True

    def _settings(self) -> list[object]:
        text = self.source.model.spec.text
        return [repr(text), self.source.model.name] if self.by_frame else [text.tokens]

    def measure(self, recordings: Sequence[Recording]) -> dict[str, Any]:
        texts = (
            terms for each in self.read(spread(recordings, MEASURED_ITEMS)) for terms in self._terms(each)
        )
        most = MOST_TERMS_OF_FRAME if self.by_frame else MOST_TERMS_OF_ITEM
        counter = TfidfVectorizer(analyzer=list, max_features=most).fit(texts)
        return {"terms": counter.get_feature_names_out().tolist(), "idf": counter.idf_.tolist()}

    def prepare(self, measured: dict[str, Any]) -> None:
        self._numbers = {term: number for number, term in enumerate(measured["terms"])}
        self._idf, self.dim = np.array(measured["idf"], np.float32), len(self._numbers)

    def read(self, recordings: Sequence[Recording]) -> Sequence[Sequence[str]]:
        return list(map(self.source.frame_names if self.by_frame else self.source.words, recordings))

    def take(self, content: Any, given: Any, **reading: Any) -> Sequence[str]:
        model = self.source.model
        return tokenise(model.content(given, **reading), model.spec.text.tokens or "words")

    def describe(self, content: Sequence[str]) -> Tensor:
        texts = self._terms(content)
        counts = np.zeros((len(texts), self.dim), np.float32)
        for row, terms in zip(counts, texts, strict=True):
            for term, count in Counter(terms).items():
                if term in self._numbers:
                    row[self._numbers[term]] = 1 + math.log(count)
        return F.normalize(torch.from_numpy(counts * self._idf), dim=1)

    def _terms(self, tokens: Sequence[str]) -> list[list[str]]:
        if self.by_frame:  # A frame may be a whole sentence.
            return [
                [
                    f"{back} {word}"
                    for back in range(min(place, EARLIER_TOKENS) + 1)
                    for word in tokens[place - back].split(" ")
                ]
                for place in range(len(tokens))
            ]
        lengths = range(1, LONGEST_RUN[self.source.model.spec.text.tokens or "words"] + 1)
        return [
            [" ".join(tokens[first : first + n]) for n in lengths for first in range(len(tokens) - n + 1)]
        ]
