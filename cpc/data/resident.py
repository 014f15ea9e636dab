"""A corpus in a device's memory. The host then sends only where each window or image starts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from encoders.networks.layers import zero_padding

UPLOAD_NUMBERS = 1 << 25


class Flat(NamedTuple):
    """This is a corpus as one run of numbers."""

    pieces: list[np.ndarray]
    starts: np.ndarray
    """Of each source."""
    scales: np.ndarray
    """What each source's numbers are multiplied by."""


class Resident:
    """Holds a corpus on a device, and cuts batches from it there."""

    def __init__(self, pieces: Sequence[np.ndarray], device: torch.device) -> None:
        """The pieces are flat, and of one type. They go over in parts, since they may be mapped from disk."""
        dtype = torch.from_numpy(pieces[0][:0].copy()).dtype
        self.numbers, done = torch.empty(sum(map(len, pieces)), dtype=dtype, device=device), 0
        for piece in pieces:
            for start in range(0, len(piece), UPLOAD_NUMBERS):
                part = torch.from_numpy(piece[start : start + UPLOAD_NUMBERS].copy())
                self.numbers[done : done + len(part)] = part
                done += len(part)

    def cut(self, places: Mapping[str, Tensor]) -> Tensor:
        """Give what the sampler would have put in `HostBatch.x`, from its `HostBatch.places`."""
        shape, starts = places["shape"].shape[:-1], places["starts"]
        run = shape[starts.ndim :].numel()
        if "lengths" not in places:
            return self.numbers.unfold(0, run, 1)[starts].view(shape)
        # The padding of a short recording may lie past the corpus's end.
        index = (starts[:, None] + torch.arange(run, device=starts.device)).clamp_max_(len(self.numbers) - 1)
        return zero_padding(
            self.numbers[index].view(shape) * places["scales"][:, None, None], places["lengths"]
        )
