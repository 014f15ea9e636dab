"""A network that turns each item into one vector, which can be fine-tuned and saved."""

from typing import Any

from torch import Tensor, nn

from cpc.evaluation.network_features import NetworkFeatures
from cpc.modalities.source import Source, Variant, open_source
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, as_model, untrained_twin
from encoders.models.storage import fingerprint, fingerprint_with_names

# So many unlabelled items settle the features' mean and scale. A pretrained model is slow, and gets fewer.
POOL_ITEMS, PRETRAINED_POOL_ITEMS = 2000, 100


class Backbone(nn.Module):
    """Fixes a model's layer and pooling. The model also says how the data is read."""

    def __init__(self, model: Model, layer: Layer | None, pool: str | None) -> None:
        super().__init__()
        self.model, self.layer = model, model.choose_layer(layer)
        self.pool = pool or model.default_pool(self.layer)
        model.require_pool(self.pool)
        if self.pool == "none":
            raise InputError("A head needs one vector for each item, so the pooling cannot be none.")
        self.pool_items = POOL_ITEMS if model.name is None else PRETRAINED_POOL_ITEMS

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Give (batch, dim), with a gradient, for a batch from `Source.for_tuning`."""
        return self.model.pooled(x, lengths, self.layer, self.pool)

    def featuriser(self, source: Source, caches: bool = True) -> NetworkFeatures:
        """Make what computes its vectors for the items of a source, which may be another model's."""
        reads_alike = self.model.spec == source.model.spec and self.model.name == source.model.name
        own = None if reads_alike else open_source(self.model, source.config, completes_splits=False)
        return NetworkFeatures(source, self.model, [Variant(self.layer, self.pool)], True, own, caches)

    def untrained(self) -> "Backbone":
        """Give the same backbone as it was before pretraining."""
        return Backbone(untrained_twin(self.model), self.layer, self.pool)

    def identity(self) -> dict[str, Any]:
        """Give what decides its vectors, so that a stored head can be checked against it."""
        return {"model": fingerprint(self.model), "layer": self.layer, "pool": self.pool}


def is_pretrained_of_first_release(identity: dict[str, Any], model: Model) -> bool:
    """Say whether the first release stored this `identity` for a pretrained model."""
    return model.name is not None and identity["layer"] == "context"


def in_todays_names(identity: dict[str, Any], model: Model) -> dict[str, Any]:
    """Translate a stored `identity`.

    The first release called a pretrained model's last layer `context`, and its class token `mean`. Its
    fingerprint included the names of the weights.
    """
    if not is_pretrained_of_first_release(identity, model):
        return identity
    if identity["model"] == fingerprint_with_names(model):
        identity = identity | {"model": fingerprint(model)}
    return identity | {"layer": model.default_layer, "pool": model.default_pool(model.default_layer)}


def open_backbone(run: ModelOrRun, layer: Layer | None, pool: str | None) -> Backbone:
    """Open a run, a loaded model or a pretrained model as a backbone."""
    return Backbone(as_model(run), layer, pool)
