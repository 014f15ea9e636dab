"""Noise for a model of tokens, and the checks of its invariances."""

import torch
from torch import Tensor, nn

from cpc.modalities.bench import ROUNDING, Bench, Check, change, judge
from cpc.modalities.settings import Settings
from cpc.modalities.tokens.chain import TokenChain
from cpc.objective.scorers import own_scorers
from encoders.errors import InputError
from encoders.models.description import SCORERS_FILE
from encoders.models.tokens import TokenModel
from encoders.networks.token_encoders import NO_WORD


class TokenBench(Bench):
    """Noise is tokens, each as likely as any other."""

    unit = "tokens"

    @staticmethod
    def settings_for(encoder: nn.Module, channels: int) -> Settings:
        return {}

    def noise(self, items: int, frames: int, columns: int = 1) -> Tensor:
        return torch.randint(
            self.model.size,
            (items, self.geometry.samples(frames), self.model.channels),
            generator=self.generator,
        )

    def unlike(self, x: Tensor) -> Tensor:
        size = self.model.size
        return (x + torch.randint(1, max(2, size), x.shape, generator=self.generator)) % size

    def further_checks(self) -> list[Check]:
        return [renaming_check(self, self.model), stationarity_check(self.model)]


def renaming_check(bench: Bench, model: TokenModel) -> Check:
    """Check that renaming the symbols changes nothing in a lexinvariant model."""
    x = bench.noise(8, 64)
    # One cycle through all the symbols, so that none keeps its name.
    order = torch.randperm(model.size, generator=bench.generator)
    renamed = torch.where(x == NO_WORD, x, order.roll(1)[order.argsort()][x])
    error = change(*(model(each.to(bench.device)).context.cpu() for each in (x, renamed)))
    finding = f"Renaming the symbols changes the context by {error:.2g} of its size."
    if not model.is_lexinvariant:
        return Check(
            "renaming", None, error, None, f"{finding} That is as it should be without --lexinvariant."
        )
    return judge("renaming", error, ROUNDING, finding, "Something in the model belongs to a symbol.")


def stationarity_check(model: TokenModel) -> Check:
    """Measure how far the model is from stationary. It is no test: most data has a special start."""
    try:
        has_scorers = model.origin is not None and (model.origin / SCORERS_FILE).is_file()
        chain = TokenChain(model, own_scorers(model)) if has_scorers else None
    except InputError as error:
        return Check("stationarity", None, None, None, error.with_flags)
    if chain is None or (found := chain.stationarity_gap()) is None:
        cause = (
            "Its vocabulary is too large to enumerate."
            if chain
            else "This needs scorers, and none are stored with the model."
        )
        return Check("stationarity", None, None, None, cause)
    detail = "Over sequences of {1} tokens, leaving out the first moves {0:.2g} of the probability.".format(
        *found
    )
    if chain.order and chain.can_enumerate(chain.order) and not model.is_lexinvariant:
        uniform, closed = chain.stationarity_gap("uniform"), chain.stationarity_gap("stationary")
        assert uniform is not None and closed is not None
        detail += (
            f" From a uniform start it moves {uniform[0]:.2g}, and from the stationary start {closed[0]:.2g}."
        )
    return Check("stationarity", None, found[0], None, detail)
