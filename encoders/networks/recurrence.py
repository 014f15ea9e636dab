"""A GRU's or LSTM's whole loop as one kernel. At these widths, cuDNN launches two for every time step."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.numerics import is_fused, rounds_factors

# A program keeps the weights of this many units at hand, and serves this many rows of the batch.
UNITS = ROWS = 16
WIDTHS = (16, 32, 64, 128, 256, 512)


def can_fuse_loop(rnn: nn.RNNBase, x: Tensor) -> bool:
    """Say whether the kernel fits this layer and card.

    The programs wait for each other at every step, so each needs a multiprocessor of its own.
    """
    if not (is_fused(x) and x.is_cuda and rnn.hidden_size in WIDTHS and rounds_factors()):
        return False
    card, factor_bytes = (
        torch.cuda.get_device_properties(x.device),
        2 if torch.is_autocast_enabled("cuda") else 4,
    )
    programs, shared_bytes = (
        rnn.hidden_size // UNITS * -(-len(x) // ROWS),
        4 * rnn.hidden_size * (UNITS + ROWS) * factor_bytes,
    )
    return (
        programs <= card.multi_processor_count
        and shared_bytes <= cast(Any, card).shared_memory_per_block_optin
    )


def run_fused(rnn: nn.RNNBase, x: Tensor) -> Tensor:
    """Compute `rnn(x)[0]` for x of shape (batch, frames, dim). The state is float32."""
    for from_input, from_hidden, input_bias, hidden_bias in rnn.all_weights:
        inputs = F.linear(x, from_input, input_bias)
        x = _Loop.apply(inputs, from_hidden.to(inputs.dtype), hidden_bias)
    return x


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        shape = (*inputs.shape[:2], weight.shape[1])
        states = inputs.new_empty(shape, dtype=torch.float32)
        # The four activations of each step, and the LSTM's cell.
        kept = inputs.new_empty(*shape[:2], 5, shape[2], dtype=torch.float32)
        _forward(inputs.contiguous(), weight.contiguous(), bias, states, kept)
        ctx.save_for_backward(weight, states, kept)
        return states

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, states, kept = ctx.saved_tensors
        of_inputs, of_recalled = (weight.new_empty(*states.shape[:2], len(weight)) for _ in range(2))
        _backward(gradient.contiguous(), weight.contiguous(), states, kept, of_inputs, of_recalled)
        before = F.pad(states[:, :-1].to(weight.dtype), (0, 0, 1, 0))
        of_weight = of_recalled.flatten(0, 1).T @ before.flatten(0, 1)
        return of_inputs, of_weight, of_recalled.sum((0, 1), dtype=torch.float32)


@torch.library.custom_op("cpc::recurrence", mutates_args=("states", "kept"))
def _forward(inputs: Tensor, weight: Tensor, bias: Tensor, states: Tensor, kept: Tensor) -> None:
    from encoders.networks.kernels.recurrence import recur

    _launch(recur, weight, states, inputs, bias, kept)


@torch.library.custom_op("cpc::recurrence_backward", mutates_args=("of_inputs", "of_recalled"))
def _backward(
    gradient: Tensor, weight: Tensor, states: Tensor, kept: Tensor, of_inputs: Tensor, of_recalled: Tensor
) -> None:
    from encoders.networks.kernels.recurrence import recur_gradient

    _launch(recur_gradient, weight, states, gradient, kept, of_inputs, of_recalled)


def _launch(kernel: Any, weight: Tensor, states: Tensor, *tensors: Tensor) -> None:
    batch, frames, width = states.shape
    arrivals = states.new_zeros(-(-batch // ROWS), dtype=torch.int32)
    kernel[(width // UNITS, len(arrivals))](
        *(weight, states, *tensors, arrivals, batch, frames, len(weight) // width, width, UNITS, ROWS),
        num_warps=8 if width * weight.element_size() > 512 else 4,
        num_stages=1,
        # CUDA then starts all programs at once or refuses, so that none waits for ever.
        launch_cooperative_grid=True,
    )
