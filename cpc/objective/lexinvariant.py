"""The lexinvariant objective: predict the next symbol from the pattern of repeats alone."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cpc.data.batch import Batch
from cpc.data.sampler import HostBatch
from cpc.objective.bound import as_bound, one_from_each_other
from cpc.objective.causal import Causal
from cpc.objective.infonce import Tally
from cpc.objective.negatives import UNUSED
from cpc.objective.protocol import HeldOut
from cpc.runtime.randomness import Purpose, generator
from encoders.networks.token_encoders import by_first_appearance


class Lexinvariant(Causal):
    """Each window draws a table of vectors for its symbols, and that table is all its candidates.

    With names drawn afresh, every entry is equally likely beforehand, so the loss is the exact likelihood.
    """

    @property
    def alphabet(self) -> int:
        """This is the number of vectors in each window's table."""
        return self.model.spec.text.alphabet or 1

    def plan(self, batch: Batch[np.ndarray], step: int) -> Batch[np.ndarray]:
        rng, rows = generator(self.config.model.seed, Purpose.CONTEXT_VIEW, step), len(batch.x)
        return batch._replace(
            x=rng.standard_normal((rows, self.alphabet, self.model.latent_dim), np.float32),
            lengths=None,
            ids=np.arange(rows * self.alphabet).reshape(rows, -1),
            symbols=_renamed(_names(batch.x, batch.frames))[..., 0].numpy(),
        )

    def draw_negatives(
        self, frames: np.ndarray, shape: Sequence[int], groups: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return np.arange(len(frames) * self.alphabet).reshape(-1, self.alphabet)

    def summarise(self, latent: Tensor, batch: Batch[Tensor]) -> Tensor:
        assert batch.symbols is not None
        return super().summarise(latent.take_along_dim(batch.symbols[..., None], 1), batch)

    def validate(self, drawn: HostBatch, rng: np.random.Generator, at_once: int) -> HeldOut:
        model, (rows, frames), lengths = self.model, drawn.x.shape[:2], torch.from_numpy(drawn.lengths)
        names, addresses = (
            _names(drawn.x, drawn.lengths),
            one_from_each_other(drawn.lengths, drawn.sources, frames, 1, rng),
        )
        # Negatives go by their names, and get the anchor's vectors. With their own, any model would know
        # them.
        both = model.placed(_renamed(np.hstack([names, names.flatten()[addresses]])))
        out, symbols = model.undelayed(both[:, :frames], lengths), both[:, :frames, 0]
        size = max(self.alphabet, int(symbols.max()) + 1)

        def tally(table: Tensor, targets: Tensor, negatives: np.ndarray) -> Tally:
            own = np.where(negatives == UNUSED, UNUSED, np.arange(rows)[:, None] * table.shape[1] + negatives)
            return self.head.score(out.context, table, lengths, torch.from_numpy(own), symbols=targets).tally

        table = model.encoder(model.encoder.get_buffer("vectors")[:size]).expand(rows, -1, -1)
        places = torch.arange(frames, device=symbols.device).expand(rows, -1)
        others = np.where(addresses == UNUSED, UNUSED, frames + np.arange(addresses.shape[1]))
        bound = as_bound(tally(model.encoder(both), places, others), self.head.steps, 1, addresses.shape[1])
        return HeldOut(out, tally(table, symbols, np.arange(size)[None]), bound)


def _names(x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Give (rows, frames) symbols, where padding repeats the first one and so adds none."""
    return np.where(np.arange(x.shape[1]) < lengths[:, None], x[..., 0], x[:, :1, 0])


def _renamed(names: np.ndarray) -> Tensor:
    return by_first_appearance(torch.from_numpy(names)[..., None])
