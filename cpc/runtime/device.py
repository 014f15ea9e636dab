"""Choose a device, and compute on it."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch

from encoders.errors import InputError

log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """Resolve --device. `auto` is a usable GPU if there is one, and else the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    if name == "auto" and gpus and (problem := _unsupported(_own_gpu(len(gpus)))):
        log.warning("%s The CPU is used instead.", problem)
        gpus = []
    present = [
        *(["cuda"] if gpus else []),
        *gpus,
        *(["mps"] if torch.backends.mps.is_available() else []),
        "cpu",
    ]
    if name != "auto" and name not in present:
        raise InputError(f"--device {name} is not available here. Choose from auto, {', '.join(present)}.")
    name = present[0] if name == "auto" else name
    if name in gpus and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise InputError(f"--device {name} would put every process on one GPU. Give --device cuda.")
    device = _own_gpu(len(gpus)) if name == "cuda" else torch.device(name)
    if device.type == "cuda" and (problem := _unsupported(device)):
        raise InputError(f"{problem} Or give --device cpu.")
    return device


def _own_gpu(count: int) -> torch.device:
    if "LOCAL_RANK" not in os.environ:
        return torch.device("cuda", torch.cuda.current_device())
    if (rank := int(os.environ["LOCAL_RANK"])) >= count:
        raise InputError(
            f"Each process needs a GPU of its own. Give --nproc-per-node {count}, or --device cpu."
        )
    return torch.device("cuda", rank)


def _unsupported(gpu: torch.device) -> str | None:
    """Why torch cannot run on a card that is older than all that it was built for."""
    built = [
        divmod(int(number), 10) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    if not built or (own := torch.cuda.get_device_capability(gpu)) >= min(built):
        return None
    return (
        f"This build of torch needs a GPU of compute capability {'.'.join(map(str, min(built)))} or more, "
        f"and {gpu} has {own[0]}.{own[1]}. Install a build for an older CUDA to use it."
    )


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    """Turn running out of memory into a message with this remedy."""
    # Only CUDA's allocator has an exception of its own.
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(p in str(error) for p in phrases):
            raise InputError(f"Out of memory. {remedy}") from error
        raise


@contextmanager
def allowing_tf32(device: torch.device, allowed: bool) -> Iterator[None]:
    """Set whether CUDA may round the factors of fp32 products and convolutions to 10 bits of mantissa."""
    matmul, cudnn = torch.backends.cuda.matmul, cast(Any, torch.backends.cudnn)
    switches: list[Any] = [matmul, cudnn] if device.type == "cuda" else []
    name, value = "allow_tf32", cast(object, allowed)
    try:
        before = [each.allow_tf32 for each in switches]
    except RuntimeError:  # The caller uses torch's newer switches, and the two kinds must not be mixed.
        switches, name, value = (
            [matmul, cudnn.conv, cudnn.rnn],
            "fp32_precision",
            "tf32" if allowed else "ieee",
        )
        before = [each.fp32_precision for each in switches]
    for each in switches:
        setattr(each, name, value)
    try:
        yield
    finally:
        for each, old in zip(switches, before, strict=True):
            setattr(each, name, old)


def synchronise(device: torch.device) -> None:
    """Wait until the device has finished its work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
