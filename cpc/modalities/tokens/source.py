"""Text and events, as their model reads them."""

import torch
from torch import Tensor

from cpc.data.corpus import Corpus, Recording
from cpc.data.held import HeldSamples
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import Extractor
from cpc.modalities.tokens.corpus import read_all_documents, token_corpus
from encoders.models.tokens import TokenModel
from encoders.networks.token_encoders import NO_WORD

# The input control counts rarer tokens as one.
INPUT_TOKENS = 1024


class TokenSource(SequenceSource):
    model: TokenModel
    unit = "sequence"
    batch_samples = 1 << 13

    def open(self) -> Corpus:
        return token_corpus(read_all_documents(self.config, self.model.spec), self.model, self.config)

    def words(self, recording: Recording) -> list[str]:
        """Each frame, as the model reads it."""
        samples = self.corpus.samples
        assert isinstance(samples, HeldSamples)
        return [
            " ".join(samples.names[n] for n in row if n != NO_WORD) for row in self.corpus.read(recording)
        ]

    def raw_input(self) -> Extractor:
        """One-hot tokens, which pool to a bag of words."""
        dim = min(self.model.size, INPUT_TOKENS)

        def extract(x: Tensor, _: Tensor) -> Tensor:
            x = self.model.checked(x)
            shares = (x != NO_WORD) / (x != NO_WORD).sum(2, keepdim=True).clamp_min(1)
            return torch.zeros(*x.shape[:2], dim).scatter_add_(
                2, torch.where((x > 0) & (x < dim), x, 0), shares
            )

        return Extractor(extract, dim)
