"""How a computation is being run: its precision, its kernels, and whether anything traces it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn

_fused_in: str | None = None


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Turn autocast off for this device."""
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def is_traced(x: torch.Tensor) -> bool:
    """Say whether a compiler or an exporter is recording what happens to x."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or type(x) is not torch.Tensor


def is_eager_on_cpu(x: torch.Tensor) -> bool:
    """Say whether hand-written gradients apply: on a CPU, in full precision, and with no tracer."""
    if is_traced(x) or not x.is_cpu:
        return False
    return not (torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active())


def is_half_on_cuda(x: torch.Tensor) -> bool:
    """Say whether x is a half-precision activation under CUDA's autocast."""
    return x.is_cuda and x.element_size() == 2 and torch.is_autocast_enabled("cuda")


def is_fused(x: torch.Tensor) -> bool:
    """Say whether our kernels apply to x. Another thread may be running a model on the CPU meanwhile."""
    return _fused_in is not None and (x.is_cuda or os.environ.get("TRITON_INTERPRET") == "1")


def rounds_factors() -> bool:
    """Say whether fused products may use bf16 or TF32, as the tensor cores need."""
    return _fused_in in ("bf16", "tf32")


@contextmanager
def fused_kernels(precision: str | None) -> Iterator[None]:
    """Use our Triton kernels, unless None. They have no second derivative, and do not export.

    Like torch's own switches, this holds for the process, because autograd has threads of its own.
    """
    global _fused_in
    before, _fused_in = _fused_in, precision
    try:
        yield
    finally:
        _fused_in = before


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed torch's generator on the CPU, and then put it back as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put a module in eval mode, and then give each of its parts its own mode back."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training
