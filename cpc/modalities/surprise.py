"""How far each frame was from what the model expected."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.objective.infonce import InfoNCE
from encoders.errors import InputError

Start = Literal["marginal", "uniform", "stationary"]


class Surprise:
    """Measures the cosine distance from a latent to its predictions, averaged over the steps."""

    def __init__(self, model: Any, head: InfoNCE, start: Start) -> None:
        self.model, self._head = model, head
        if start != "marginal":
            raise InputError(f"A {start} start is for the probabilities of tokens. Leave it out.")

    def over(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Measure one recording, piece by piece. The first frames, which no step reaches, get 0."""
        head, dim, reach = self._head, self.model.latent_dim, self._head.steps[-1]
        earlier = torch.zeros(reach, len(head.steps), head.key_dim)
        for piece in self.model.pieces(blocks, "both"):
            latent, context = piece.float().tensor_split([dim], 1)
            predictions = torch.cat(
                [earlier, F.normalize(head.scorers(context).view(-1, *earlier.shape[1:]), dim=2)]
            )
            own = torch.stack(
                [predictions[reach - k : len(predictions) - k, i] for i, k in enumerate(head.steps)], 1
            )
            cosines, exists = (own @ F.normalize(head.keys(latent), dim=1)[..., None])[..., 0], own.any(2)
            earlier = predictions[-reach:]
            yield ((1 - cosines) * exists).sum(1) / exists.sum(1).clamp_min(1)
