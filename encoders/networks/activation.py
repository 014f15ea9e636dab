"""All that lies between two convolutions, in one pass over memory: bias, skip connection, norm and ReLU."""

from typing import Any

import torch
from torch import Tensor, nn

# Rows of partial sums for the gradients of the bias and the norm. Four for each multiprocessor of an H100.
PROGRAMS = 528


class ReLU(nn.Module):
    """This ReLU works in place on a CPU, so its input must be a temporary."""

    def forward(self, x: Tensor) -> Tensor:
        """Set negative values to zero."""
        return relu(x)


def relu(x: Tensor) -> Tensor:
    """Set a temporary's negative values to zero.

    In place suits a CPU's cache; on a GPU, it only adds copies to a view's gradient.
    """
    return x.relu_() if x.is_cpu else x.relu()


def add_norm_relu(
    x: Tensor, bias: Tensor, skip: Tensor | None, norm: nn.Module, keeps_sum: bool = False
) -> tuple[Tensor, Tensor]:
    """Give `x + bias + skip` if `keeps_sum`, and the ReLU of its norm. x and skip are (items, ..., channels).

    `norm` is a GroupNorm of one group, or an Identity.
    """
    x, skip = x.contiguous(), None if skip is None else skip.contiguous()
    gain, shift, eps = (
        (norm.weight, norm.bias, norm.eps) if isinstance(norm, nn.GroupNorm) else (None, None, 0)
    )
    return _AddNormRelu.apply(x, bias, skip, gain, shift, eps, keeps_sum or (skip is not None and eps > 0))


class _AddNormRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        bias: Tensor,
        skip: Tensor | None,
        gain: Tensor | None,
        shift: Tensor | None,
        eps: float,
        keeps_sum: bool,
    ) -> tuple[Tensor, Tensor]:
        total, active = x.new_empty(x.shape if keeps_sum else 0), torch.empty_like(x)
        moments = x.new_empty(len(x), 2, dtype=torch.float32)
        _forward(x, bias, skip, gain, shift, total, active, moments, eps)
        # With no norm, the output tells where the ReLU was open, and the next layer keeps it anyway.
        kept = (active, None) if gain is None else (total, None) if keeps_sum else (x, bias)
        ctx.save_for_backward(*kept, gain, shift, moments)
        ctx.has_skip = skip is not None
        ctx.set_materialize_grads(False)
        return total, active

    @staticmethod
    def backward(ctx: Any, of_total: Tensor | None, of_active: Tensor) -> tuple[Tensor | None, ...]:
        x, bias, gain, shift, moments = ctx.saved_tensors
        of_total = None if of_total is None or not of_total.numel() else of_total.contiguous()
        of_x = torch.empty_like(x)
        sums = x.new_empty(PROGRAMS, 1 if gain is None else 3, x.shape[-1], dtype=torch.float32)
        _backward(x, bias, gain, shift, moments, of_total, of_active.contiguous(), of_x, sums)
        of_bias, *of_norm = sums.sum(0)
        return of_x, of_bias, of_x if ctx.has_skip else None, *(of_norm or (None, None)), None, None


@torch.library.custom_op("cpc::add_norm_relu", mutates_args=("total", "active", "moments"))
def _forward(
    x: Tensor,
    bias: Tensor,
    skip: Tensor | None,
    gain: Tensor | None,
    shift: Tensor | None,
    total: Tensor,
    active: Tensor,
    moments: Tensor,
    eps: float,
) -> None:
    from encoders.networks.kernels.activation import activate, layout

    items, shape = layout(x, gain is not None, is_gradient=False)
    activate[(items,)](
        x, bias, skip, gain, shift, total if total.numel() else None, active, moments, eps, **shape
    )


@torch.library.custom_op("cpc::add_norm_relu_backward", mutates_args=("of_x", "sums"))
def _backward(
    x: Tensor,
    bias: Tensor | None,
    gain: Tensor | None,
    shift: Tensor | None,
    moments: Tensor,
    of_total: Tensor | None,
    of_active: Tensor,
    of_x: Tensor,
    sums: Tensor,
) -> None:
    from encoders.networks.kernels.activation import activate_gradient, layout

    items, shape = layout(x, gain is not None, is_gradient=True)
    activate_gradient[(len(sums),)](
        x, bias, gain, shift, moments, of_total, of_active, of_x, sums, items, **shape
    )
