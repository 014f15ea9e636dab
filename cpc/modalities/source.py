"""One kind of features, as a function of a batch."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from encoders.errors import InputError

NON_FINITE = "The model gives non-finite features. Pretrain again with lower learning rates."


class Extractor(NamedTuple):
    compute: Callable[[Tensor, Tensor], Tensor]
    """A padded batch and its lengths -> (batch, frames, dim), on the CPU. A grid is read row by row."""
    dim: int


def require_finite(features: Tensor) -> Tensor:
    if not features.isfinite().all():
        raise InputError(NON_FINITE)
    return features
