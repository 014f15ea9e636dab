"""Encoders of tokens: numbers (batch, time, channels) -> latents (batch, time, dim)."""

from typing import Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.networks.base import Encoder
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.norms import optional_norm
from encoders.spec import MAX_ALPHABET, ModelSpec

UNKNOWN, NO_WORD = 0, -1


class TokenEncoder(Encoder):
    """Has a learned vector for each token."""

    geometry = Geometry(1, 1)
    counts: Tensor
    """Of each token in the training split."""
    follows_the_data = ("counts",)  # Negatives are drawn from the data, and the probabilities rest on that.

    def __init__(self, size: int, network: NetworkSpec) -> None:
        super().__init__()
        self.dim, self.table = network.latent_dim, nn.Embedding(size, network.latent_dim)
        self.norm = optional_norm(self.dim, network.has_norm)
        if network.has_norm:
            # The norm undoes this, and a rare token's few updates then move it further.
            nn.init.normal_(self.table.weight, std=0.1)
        self.register_buffer("counts", torch.ones(size, dtype=torch.long))

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Encoder:
        """Build it from a model's settings."""
        return (
            SlotEncoder(spec.network)
            if spec.text.lexinvariant
            else cls(len(spec.text.vocabulary) + 1, spec.network)
        )

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map the numbers of tokens (batch, time, 1) to latents (batch, time, dim)."""
        return self.norm(self.table(x[..., 0]))


class SentenceEncoder(Encoder):
    """This is the paper's: a convolution over a sentence's words, a ReLU and their mean.

    Channels are the words.
    """

    geometry = Geometry(1, 1)

    def __init__(self, size: int, network: NetworkSpec) -> None:
        super().__init__()
        self.dim, self.table = network.latent_dim, nn.Embedding(size, network.encoder_width)
        self.convolve = nn.Linear(3 * network.encoder_width, self.dim)
        self.norm = optional_norm(self.dim, network.has_norm)

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        return cls(len(spec.text.vocabulary) + 1, spec.network)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map the numbers of words (batch, sentences, words) to latents (batch, sentences, dim)."""
        is_word = (x != NO_WORD)[..., None]
        words = F.pad(self.table(x.clamp_min(0)) * is_word, (0, 0, 1, 1))
        each = self.convolve(torch.cat([words[:, :, :-2], words[:, :, 1:-1], words[:, :, 2:]], 3)).relu()
        return self.norm((each * is_word).sum(2) / is_word.sum(2).clamp_min(1))


class SlotEncoder(Encoder):
    """Gives the n-th new symbol the n-th of its vectors, which makes the model lexinvariant.

    Training draws fresh ones.
    """

    geometry = Geometry(1, 1)
    vectors: Tensor

    def __init__(self, network: NetworkSpec) -> None:
        super().__init__()
        self.dim = network.latent_dim
        self.register_buffer("vectors", torch.randn(MAX_ALPHABET, self.dim))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Encode symbols' numbers (batch, time, 1), or in training their vectors (batch, symbols, dim)."""
        return F.layer_norm(x if x.is_floating_point() else F.embedding(x[..., 0], self.vectors), (self.dim,))


def require_few_symbols(count: int, name: str = "A sequence") -> None:
    """Refuse a sequence that has more different symbols than there are vectors."""
    if count > MAX_ALPHABET:
        raise InputError(
            f"{name} has over {MAX_ALPHABET:,} different symbols, the limit for a lexinvariant model. Cut "
            "it into shorter sequences."
        )


def by_first_appearance(x: Tensor) -> Tensor:
    """Rename the symbols in each row of (batch, time, 1) as 0, 1, 2 in the order of their appearance."""
    rows = np.stack([pd.factorize(row[:, 0])[0] for row in x.numpy(force=True)])
    require_few_symbols(int(rows.max(initial=0)) + 1)
    return torch.from_numpy(rows)[..., None].to(x.device)
