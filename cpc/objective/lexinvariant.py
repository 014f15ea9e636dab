"""Held-out loss and the information bound of a model that has no vocabulary."""

import numpy as np
import torch
from torch import Tensor

from cpc.data.windows import HostBatch
from cpc.objective.bound import Bound, as_bound, one_from_each_other
from cpc.objective.infonce import InfoNCE, Tally
from cpc.objective.negatives import UNUSED
from encoders.models.output import Output
from encoders.models.tokens import TokenModel, by_first_appearance
from encoders.networks.token_encoders import SlotEncoder


def score_windows(
    model: TokenModel, head: InfoNCE, batch: HostBatch, rng: np.random.Generator
) -> tuple[Output, Tally, Bound]:
    assert isinstance(model.encoder, SlotEncoder)
    (rows, frames), lengths = batch.x.shape[:2], torch.from_numpy(batch.lengths)
    names = np.where(np.arange(frames) < batch.lengths[:, None], batch.x[..., 0], batch.x[:, :1, 0])
    addresses = one_from_each_other(batch.lengths, batch.sources, frames, 1, rng)
    # Negatives go by their names, and get the anchor's vectors. With their own, any model would know them.
    both = by_first_appearance(torch.from_numpy(np.hstack([names, names.flatten()[addresses]]))[..., None])
    both, symbols = model.placed(both), model.placed(both[:, :frames, 0])
    out, size = model.undelayed(both[:, :frames], lengths), max(model.size, int(symbols.max()) + 1)

    def tally(table: Tensor, targets: Tensor, negatives: np.ndarray) -> Tally:
        own = np.where(negatives == UNUSED, UNUSED, np.arange(rows)[:, None] * table.shape[1] + negatives)
        return head.score(out.context, table, lengths, torch.from_numpy(own), symbols=targets).tally

    table = model.encoder.from_vectors(model.encoder.vectors[:size]).expand(rows, -1, -1)
    places = torch.arange(frames, device=symbols.device).expand(rows, -1)
    others = np.where(addresses == UNUSED, UNUSED, frames + np.arange(addresses.shape[1]))
    bound = as_bound(tally(model.encoder(both), places, others), head.steps, 1, addresses.shape[1])
    return out, tally(table, symbols, np.arange(size)[None]), bound
