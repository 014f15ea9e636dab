"""An update's named arrays, end to end in one buffer, so that one copy takes them all to the device."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cpc.data.batch import narrowed

Arrays = Mapping[str, np.ndarray]
Inputs = Mapping[str, Tensor]

ALIGNMENT = 256
# A graph's capture breaks if another thread makes the whole device wait, as an allocation or a decoder may.
DEVICE_LOCK = threading.Lock()


class Entry(NamedTuple):
    """Says where one array lies in the buffer."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    start: int


class Layout(NamedTuple):
    """Says where all arrays lie. Updates with equal layouts can share a CUDA graph."""

    entries: tuple[Entry, ...]
    size: int
    """In bytes."""

    @staticmethod
    def of(arrays: Arrays) -> "Layout":
        """Lay out these arrays, each at an aligned place."""
        return _layout(tuple((name, array.dtype, array.shape) for name, array in arrays.items()))

    def pack(self, arrays: Arrays, buffer: np.ndarray) -> None:
        """Copy the arrays into a buffer of bytes."""
        for name, dtype, shape, start in self.entries:
            np.ndarray(shape, dtype, buffer.data, start)[...] = arrays[name]

    def views(self, buffer: Tensor) -> dict[str, Tensor]:
        """Give each array as a view of a buffer of bytes."""
        return {
            name: buffer[start : start + math.prod(shape) * dtype.itemsize].view(_to_torch(dtype)).view(shape)
            for name, dtype, shape, start in self.entries
        }


class Staged(NamedTuple):
    """Holds an update's buffer, whose copy to the device may still be under way."""

    layout: Layout
    buffer: Tensor
    """On the device."""
    ready: torch.cuda.Event | None = None

    @property
    def tensors(self) -> Inputs:
        """These are the arrays, safe to use on the current stream."""
        return self.layout.views(self.arrived())

    def arrived(self) -> Tensor:
        """Give the buffer, safe to use on the current stream. The host does not wait."""
        if self.ready is not None:
            stream = torch.cuda.current_stream(self.buffer.device)
            stream.wait_event(self.ready)
            self.buffer.record_stream(stream)
        return self.buffer


def stage(layout: Layout, fill: Callable[[np.ndarray], object], device: torch.device) -> Staged:
    """Make a buffer, let `fill` write its bytes, and send it to the device.

    On CUDA, their copy runs beside the updates that are under way.
    """
    if device.type != "cuda":
        fill((buffer := torch.empty(layout.size, dtype=torch.uint8)).numpy())
        return Staged(layout, buffer.to(device))
    with beside_updates(device) as stream:
        fill((pinned := torch.empty(layout.size, dtype=torch.uint8, pin_memory=True)).numpy())
        return Staged(layout, pinned.to(device, non_blocking=True), stream.record_event())


def stage_arrays(arrays: Arrays, device: torch.device) -> Staged:
    """Pack and stage arrays. It is safe to call from another thread, while an earlier update runs."""
    return stage(layout := Layout.of(arrays), partial(layout.pack, arrays), device)


@contextmanager
def beside_updates(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """Work on a CUDA stream that runs beside the updates, and never during a capture."""
    # Without the device, a new thread would set up the first GPU in every process.
    with DEVICE_LOCK, torch.cuda.device(device), torch.cuda.stream(stream := _feeding_stream(device)):
        yield stream


def under(inputs: Inputs, prefix: str) -> Inputs:
    """Select the tensors whose names start with a prefix, and remove it."""
    return {name.removeprefix(prefix): tensor for name, tensor in inputs.items() if name.startswith(prefix)}


@cache
def _feeding_stream(device: torch.device) -> torch.cuda.Stream:
    # torch hands out each priority's streams in turn, and this must never be the one that is captured.
    return torch.cuda.Stream(device, priority=-1)


@lru_cache(64)
def _layout(arrays: tuple[tuple[str, np.dtype, tuple[int, ...]], ...]) -> Layout:
    entries, size = [], 0
    for name, dtype, shape in arrays:
        entries.append(Entry(name, dtype := narrowed(dtype), shape, size))
        size += -(-math.prod(shape) * dtype.itemsize // ALIGNMENT) * ALIGNMENT
    return Layout(tuple(entries), size)


@cache
def _to_torch(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)
