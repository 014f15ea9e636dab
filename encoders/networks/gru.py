"""A GRU's loop on the CPU. torch has no fused one there, and spends most of a step on small operations."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.numerics import is_eager_on_cpu

# Fewer frames do not repay the preparation of the weights.
LEAST_LOOPED_FRAMES = 8
LEAST_NUMPY_FRAMES = 32


def can_loop(rnn: nn.GRU, x: Tensor) -> bool:
    """Say whether `run_gru` applies to this input, and would gain."""
    is_alike = x.dtype == rnn.get_parameter("weight_hh_l0").dtype
    return is_eager_on_cpu(x) and is_alike and x.element_size() >= 4 and x.shape[1] >= LEAST_LOOPED_FRAMES


def run_gru(rnn: nn.GRU, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """Compute `rnn(x, state)` for x of shape (batch, frames, dim)."""
    size, last = rnn.hidden_size, []
    is_one_recording = len(x) == 1 and x.shape[1] >= LEAST_NUMPY_FRAMES and not torch.is_grad_enabled()
    x = x.transpose(0, 1)
    for layer, (from_input, from_hidden, input_bias, hidden_bias) in enumerate(rnn.all_weights):
        # The gates' two biases add up. The candidate's hidden one is scaled by the reset gate.
        inputs = F.linear(x, from_input, input_bias + F.pad(hidden_bias[:-size], (0, size)))
        hidden = x.new_zeros(x.shape[1], size) if state is None else state[layer]
        loop = _loop_in_numpy if is_one_recording else _Loop.apply
        x = loop(inputs, hidden, from_hidden, hidden_bias[-size:])
        last.append(x[-1])
    return x.transpose(0, 1).contiguous(), torch.stack(last)


def _loop_in_numpy(inputs: Tensor, first: Tensor, from_hidden: Tensor, new_bias: Tensor) -> Tensor:
    size = len(new_bias)
    # With their inputs negated, the gates are 1 / (1 + exp), and dividing by that applies them.
    signs = inputs.new_tensor([-1, -1, 1]).repeat_interleave(size)
    signed, weight = inputs[:, 0].mul_(signs).numpy(), (from_hidden.T * signs).contiguous().numpy()
    hidden, bias = first[0].numpy(force=True), new_bias.numpy(force=True)
    found, recalled = np.empty((len(signed), size), signed.dtype), np.empty(3 * size, signed.dtype)
    gates, (reset, update, new) = recalled[:-size], np.split(recalled, 3)
    with np.errstate(over="ignore", invalid="ignore"):
        for to_gates, to_new, out in zip(signed[:, :-size], signed[:, -size:], found, strict=True):
            np.dot(hidden, weight, out=recalled)
            gates += to_gates
            np.exp(gates, out=gates)
            gates += 1
            np.tanh((new + bias) / reset + to_new, out=new)
            hidden = np.add((hidden - new) / update, new, out=out)
    return torch.from_numpy(found)[:, None]


class _Loop(torch.autograd.Function):
    """Time comes first. The weight's gradient is one product over all steps, where torch sums one a step."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, first: Tensor, from_hidden: Tensor, new_bias: Tensor) -> Tensor:
        size, weight = len(new_bias), from_hidden.T.contiguous()
        sums, candidates = inputs.clone(), inputs[..., -size:].clone(memory_format=torch.contiguous_format)
        sums[..., -size:] = new_bias
        states, hidden = torch.empty_like(candidates), first
        steps = zip(sums, sums[..., :-size], *sums.split(size, 2), candidates, states, strict=True)
        for total, gates, reset, update, recalled, new, out in steps:
            total.addmm_(hidden, weight)
            gates.sigmoid_()
            hidden = torch.lerp(new.addcmul_(reset, recalled).tanh_(), hidden, update, out=out)
        ctx.save_for_backward(sums, candidates, states, first, from_hidden)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        sums, new, states, first, from_hidden = ctx.saved_tensors
        (reset, update, recalled), before = sums.chunk(3, 2), torch.cat([first[None], states[:-1]])
        to_new = (1 - update) * (1 - new * new)
        to_recalled = to_new * reset
        # How each state moves with its three sums. The loop turns these into the sums' gradients.
        of_sums = torch.stack(
            [to_recalled * recalled * (1 - reset), (before - new) * update * (1 - update), to_recalled], 2
        )
        of_states = F.pad(gradient, (0, 0, 0, 0, 1, 0)).contiguous()
        flat = of_sums.flatten(2)
        steps = zip(of_sums, flat, update, of_states[1:], of_states[1:, :, None], of_states[:-1], strict=True)
        for by_gate, of_sum, kept, of_state, spread, of_before in reversed(list(steps)):
            by_gate.mul_(spread)
            of_before.addcmul_(of_state, kept).addmm_(of_sum, from_hidden)
        of_weight, of_bias = flat.flatten(0, 1).T @ before.flatten(0, 1), of_sums[:, :, 2].sum((0, 1))
        of_sums[:, :, 2] = to_new * of_states[1:]
        return flat, of_states[0], of_weight, of_bias
