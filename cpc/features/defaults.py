"""Which features every command reads, unless it is told otherwise."""

from encoders.kinds import Layer
from encoders.models.build import Model

MAX_DEFAULT_FEATURES = 2048


def default_layer(model: Model) -> Layer:
    """A causal context has seen only part of an image, where a bidirectional one is a ViT's output."""
    return "latent" if model.spec.kind == "image" and not model.spec.network.is_masked else "context"


def default_pool(model: Model, layer: Layer) -> str:
    """For one vector an item. How a series moves within a window is in its frames' deviation."""
    width = model.latent_dim if layer == "latent" else model.context_dim
    if model.spec.kind == "image" and 4 * width <= MAX_DEFAULT_FEATURES:
        return "2x2"
    return "mean-std" if model.spec.kind == "series" else "mean"
