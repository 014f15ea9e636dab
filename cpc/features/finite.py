"""The refusal of a model that has diverged."""

from torch import Tensor

from encoders.errors import InputError

NON_FINITE = "The model gives non-finite features. Pretrain again with lower learning rates."


def require_finite(features: Tensor) -> Tensor:
    """Give the features, or refuse the model if any is NaN or infinite."""
    if not features.isfinite().all():
        raise InputError(NON_FINITE)
    return features
