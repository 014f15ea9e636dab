"""Build the model that a spec describes."""

from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import nn

from encoders.errors import InputError
from encoders.models.audio import AudioModel
from encoders.models.image import ImageModel
from encoders.models.sequence import SequenceModel
from encoders.models.series import SeriesModel
from encoders.models.tokens import TokenModel
from encoders.spec import ModelSpec

Model = SequenceModel | ImageModel
_MODELS: dict[str, Callable[[ModelSpec, nn.Module | None], Model]] = {
    "audio": AudioModel,
    "image": ImageModel,
    "series": SeriesModel,
    "tokens": TokenModel,
}
_M = TypeVar("_M", bound=Model)


def build_model(spec: ModelSpec, custom_encoder: nn.Module | None = None) -> Model:
    """The initial weights depend on `spec` alone, so the untrained twin of any run can be rebuilt."""
    if (spec.network.encoder == "custom") != (custom_encoder is not None):
        raise InputError(
            "This model uses your own encoder, so it needs that module, in Python: "
            "cpc.train(config, encoder=module) or encoders.load(run, encoder=module)."
            if custom_encoder is None
            else f"This model has the built-in {spec.network.encoder} encoder; leave out `encoder=`."
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        return _MODELS[spec.kind](spec, custom_encoder)


def untrained_twin(model: _M) -> _M:
    """The run's network as it was before its first update, with what it measured of the data."""
    twin = cast(_M, build_model(model.spec))
    for name, measured in model.named_buffers():
        twin.get_buffer(name).copy_(measured)
    twin.eval()
    return twin
