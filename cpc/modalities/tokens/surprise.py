"""The surprise of tokens, in nats."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from cpc.modalities.surprise import Start, Surprise
from cpc.modalities.tokens.chain import NUMBERS_AT_ONCE, TokenChain
from cpc.objective.infonce import InfoNCE
from encoders.models.tokens import TokenModel


def token_surprise(model: TokenModel, head: InfoNCE, start: Start) -> Surprise:
    """Choose the measure.

    Sentences have no probabilities, so they get the distance that other sequences do.
    """
    return (Surprise if model.by_sentence else NegativeLogLikelihood)(model, head, start)


class NegativeLogLikelihood(Surprise):
    """Measures -log p of each token, given those before it."""

    def __init__(self, model: TokenModel, head: InfoNCE, start: Start) -> None:
        self.model, self._chain, self._start = model, TokenChain(model, head), start
        if start == "stationary":
            _ = self._chain.stationary  # Any refusal comes before the work.

    def over(self, blocks: Iterable[np.ndarray]) -> Iterator[Tensor]:
        chain, numbers = self._chain, np.concatenate(list(blocks))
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
