"""Encoders of tokens: numbers (batch, time, channels) -> latents (batch, time, dim)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.norms import optional_norm
from encoders.spec import MAX_ALPHABET, NetworkSpec

UNKNOWN, NO_WORD = 0, -1


class TokenEncoder(nn.Module):
    """A learned vector for each token."""

    geometry = Geometry(1, 1)
    counts: Tensor
    """Of each token in the training split."""

    def __init__(self, size: int, network: NetworkSpec) -> None:
        super().__init__()
        self.dim, self.table = network.latent_dim, nn.Embedding(size, network.latent_dim)
        self.norm = optional_norm(self.dim, network.encoder_norm == "layer")
        if network.encoder_norm == "layer":
            # The norm undoes this, and a rare token's few updates then move it further.
            nn.init.normal_(self.table.weight, std=0.1)
        self.register_buffer("counts", torch.ones(size, dtype=torch.long))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.norm(self.table(x[..., 0]))


class SentenceEncoder(nn.Module):
    """The paper's: a convolution over a sentence's words, a ReLU and their mean. Channels are the words."""

    geometry = Geometry(1, 1)

    def __init__(self, size: int, network: NetworkSpec) -> None:
        super().__init__()
        self.dim, self.table = network.latent_dim, nn.Embedding(size, network.encoder_width)
        self.convolve = nn.Linear(3 * network.encoder_width, self.dim)
        self.norm = optional_norm(self.dim, network.encoder_norm == "layer")

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        is_word = (x != NO_WORD)[..., None]
        words = F.pad(self.table(x.clamp_min(0)) * is_word, (0, 0, 1, 1))
        each = self.convolve(torch.cat([words[:, :, :-2], words[:, :, 1:-1], words[:, :, 2:]], 3)).relu()
        return self.norm((each * is_word).sum(2) / is_word.sum(2).clamp_min(1))


class SlotEncoder(nn.Module):
    """Lexinvariant: the n-th new symbol gets the n-th of these vectors. Training draws fresh ones."""

    geometry = Geometry(1, 1)
    vectors: Tensor

    def __init__(self, network: NetworkSpec) -> None:
        super().__init__()
        self.dim = network.latent_dim
        self.register_buffer("vectors", torch.randn(MAX_ALPHABET, self.dim))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.from_vectors(F.embedding(x[..., 0], self.vectors))

    def from_vectors(self, vectors: Tensor) -> Tensor:
        return F.layer_norm(vectors, (self.dim,))
