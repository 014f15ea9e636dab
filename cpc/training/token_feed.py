"""Windows of tokens, with a vocabulary or without one."""

import numpy as np
import torch
from torch import Tensor, nn

from cpc.data.windows import HostBatch
from cpc.runtime.randomness import Purpose, generator
from cpc.training.sequence_feed import SequenceFeed
from cpc.training.staging import Inputs
from encoders.models.tokens import TokenModel, by_first_appearance
from encoders.networks.token_encoders import SlotEncoder


class TokenFeed(SequenceFeed):
    model: TokenModel

    def ids(self, batch: HostBatch) -> np.ndarray:
        """They end in the token, so that the loss can tell a hit; see `Task.symbols`."""
        ids = super().ids(batch)
        return ids if self.model.by_sentence else ids * self.model.size + batch.x[..., 0]

    def throughput(self, samples_per_second: float) -> dict[str, float]:
        return {f"{'sentences' if self.model.by_sentence else 'tokens'}_per_second": samples_per_second}


class LexinvariantFeed(TokenFeed):
    """Each window draws a table of vectors for its symbols, and that table is all its candidates.

    With names drawn afresh, every entry is equally likely beforehand, so the loss is the exact likelihood.
    """

    def inputs(self, batch: HostBatch, step: int) -> dict[str, np.ndarray]:
        rng = generator(self.config.model.seed, Purpose.CONTEXT_VIEW, step)
        rows, size = len(batch.x), self.model.size
        x = np.where(np.arange(batch.x.shape[1]) < batch.lengths[:, None], batch.x[..., 0], batch.x[:, :1, 0])
        return {
            "symbols": by_first_appearance(torch.from_numpy(x)[..., None])[..., 0].numpy(),
            "table": rng.standard_normal((rows, size, self.model.latent_dim), np.float32),
            "frames": batch.lengths,
            "ids": np.arange(rows * size).reshape(rows, size),
        }

    def negatives(
        self, frames: np.ndarray, groups: np.ndarray, places: int, rng: np.random.Generator
    ) -> np.ndarray:
        return np.arange(len(frames) * places).reshape(-1, places)

    def views(self, plan: Inputs) -> tuple[Tensor, Tensor]:
        return plan["table"].take_along_dim(plan["symbols"][..., None], 1), plan["table"]

    def encode(self, encoder: nn.Module, view: Tensor, lengths: Tensor | None) -> Tensor:
        assert isinstance(encoder, SlotEncoder)
        return encoder.from_vectors(view)
