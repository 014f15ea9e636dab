"""One kind of features, as a function of a batch."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Extractor(NamedTuple):
    compute: Callable[[Tensor, Tensor], Tensor]
    """A padded batch and its lengths -> (batch, frames, dim), on the CPU. A grid is read row by row."""
    dim: int
