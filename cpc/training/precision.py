"""The number formats and kernels of an update."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch

from cpc.config.training import TrainConfig
from cpc.runtime.device import allowing_tf32
from encoders.models.base import Model
from encoders.networks.activation import add_norm_relu
from encoders.networks.numerics import fused_kernels
from encoders.networks.small_maps import HAS_AMX

log = logging.getLogger(__name__)

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

_CPU = torch.cpu.get_capabilities()
# Without AMX, Intel's bf16 convolutions are about 30% slower than its fp32 ones.
CPU_HAS_BF16 = bool(HAS_AMX or (_CPU.get("avx512_bf16") and "Intel" not in _CPU["cpu_name"]))


def choose_precision(config: TrainConfig, device: torch.device) -> str:
    """Resolve `auto` by what the catalogue says of the two networks.

    A user's own may not survive the casts.
    """
    if config.run.precision != "auto":
        return config.run.precision
    encoder, context = config.model.rows()
    if context.decides_precision and encoder.name != "custom":
        encoder = context
    if device.type == "cuda":
        if "cuda" not in encoder.half_precision_on or context.name == "custom":
            return "tf32"
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"
    gains = all("cpu" in each.half_precision_on for each in (encoder, context))
    return "bf16" if device.type == "cpu" and CPU_HAS_BF16 and gains else "fp32"


def teacher_precision(config: TrainConfig, teacher: Model, device: torch.device) -> str:
    """Give bf16 for the pass of a pretrained teacher, where that is fast and fp32 was not asked for."""
    if device.type == "cuda":
        is_fast = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        is_fast = device.type == "cpu" and CPU_HAS_BF16
    return (
        "bf16"
        if is_fast and teacher.name is not None and config.run.precision in ("auto", "bf16")
        else "fp32"
    )


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """Give the context in which products use this precision."""
    if precision not in HALF_TYPES:
        return nullcontext()
    # Cached casts of the weights would go stale inside a recorded graph.
    return torch.autocast(device.type, HALF_TYPES[precision], cache_enabled=False)


@cache
def can_fuse(device: torch.device) -> bool:
    """Say whether our kernels run here. Triton needs Ampere or later and a C compiler, so one is tried."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        with torch.cuda.device(device):
            add_norm_relu(x := torch.zeros(1, 8, device=device), x[0], None, torch.nn.Identity())
    except Exception as error:
        log.warning("Triton does not work here, so torch's slower kernels are used: %s", error)
        return False
    return True


@contextmanager
def fast_kernels(precision: str, device: torch.device, fuses: bool) -> Iterator[None]:
    """On CUDA, let cuDNN time its algorithms, and allow TF32 unless true fp32 was asked for."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with allowing_tf32(device, precision != "fp32"), fused_kernels(precision if fuses else None):
            yield
    finally:
        torch.backends.cudnn.benchmark = before
