"""How far each frame was from what the model expected."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.tokens.chain import NUMBERS_AT_ONCE, Start, TokenChain
from cpc.objective.scorers import load_scorers
from encoders.errors import InputError
from encoders.models.build import Model
from encoders.models.sequence import SequenceModel
from encoders.models.storage import load
from encoders.models.tokens import TokenModel


def surprise(
    run: str | os.PathLike[str],
    source: Any,
    *,
    start_from: Start = "marginal",
    sample_rate: float | None = None,
    **reading: Any,
) -> Tensor:
    """(frames,) for whatever `embed` takes.

    For tokens it is -log p in nats, so its sum is that of the whole sequence; `start_from` is the
    distribution of the first. For anything else it is the cosine distance from the predictions to the
    latent, from 0 to 2.
    """
    measure = Surprise(Path(run), load(Path(run)), start_from)
    return torch.cat(list(measure.over(measure.model.read(source, sample_rate, **reading))))


class Surprise:
    def __init__(self, run: Path, model: Model, start: Start) -> None:
        if not isinstance(model, SequenceModel):
            raise InputError("Surprise is measured along time, which images do not have.")
        if model.spec.network.is_masked:
            raise InputError("Surprise needs a model that predicts what comes next: --objective causal.")
        if start not in get_args(Start):
            raise InputError(f"start_from must be 'marginal', 'uniform' or 'stationary', not {start!r}.")
        self.model, self._head, self._start = model, load_scorers(run, model), start
        self._chain = (
            TokenChain(model, self._head) if isinstance(model, TokenModel) and not model.by_sentence else None
        )
        if start != "marginal" and self._chain is None:
            raise InputError(f"A {start} start is for the probabilities of tokens. Leave it out.")
        if start == "stationary" and self._chain is not None:
            _ = self._chain.stationary

    def over(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Of one recording, piece by piece."""
        return (
            self._distances(blocks)
            if self._chain is None
            else self._nats(self._chain, np.concatenate(list(blocks)))
        )

    def _distances(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """The mean over the steps that reach a frame, and 0 for the first frames, which none does."""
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

    def _nats(self, chain: TokenChain, numbers: np.ndarray) -> Iterator[Tensor]:
        tokens = self.model.checked(torch.from_numpy(numbers)[None])[0, :, 0]
        seen, opening = tokens.cummax(0).values + 1, chain.opening(tokens, self._start)
        yield -opening.float()
        done = 0
        for piece in self.model.pieces([numbers[:-1]], "context"):
            for context in piece.split(max(1, NUMBERS_AT_ONCE // chain.size)) if len(piece) else ():
                places = done + torch.arange(len(context))
                logs = chain.next_log_probabilities(context, seen[places]).gather(
                    1, tokens[places + 1, None]
                )[:, 0]
                yield -logs[places + 1 >= len(opening)].float()
                done += len(context)
