"""The invariances of a model of tokens."""

import torch

from cpc.modalities.bench import ROUNDING, Bench, Check, change, judge
from cpc.modalities.tokens.chain import TokenChain
from cpc.objective.infonce import InfoNCE
from encoders.errors import InputError
from encoders.models.tokens import TokenModel
from encoders.networks.token_encoders import NO_WORD


def renaming_check(bench: Bench, model: TokenModel) -> Check:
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


def stationarity_check(model: TokenModel, head: InfoNCE | None) -> Check:
    """A measurement, not a test: most data has a start that differs from the rest."""
    try:
        chain = TokenChain(model, head) if head else None
    except InputError as error:
        return Check("stationarity", None, None, None, str(error))
    if chain is None or (found := chain.stationarity_gap()) is None:
        cause = (
            "Its vocabulary is too large to enumerate."
            if chain
            else "This needs a run folder with its scorers."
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
