"""How a computation is being run: its precision, and whether anything traces it."""

from contextlib import AbstractContextManager, nullcontext

import torch


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def is_eager_on_cpu(x: torch.Tensor) -> bool:
    """In full precision, with no tracer or functional transform: where hand-written gradients apply."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or type(x) is not torch.Tensor
    if is_traced or not x.is_cpu:
        return False
    return not (torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active())
