"""Whether a user's modules may be replayed. A graph repeats kernels, and skips all Python between them."""

import copy
import random
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cpc.modalities.bench import on_bench
from cpc.training.extra_loss import ExtraLoss
from encoders.models.base import Model


def reads_on_host(operation: Any, arguments: Any, result: Any) -> bool:
    """Say whether the host must wait for the device's values."""
    inputs = [x for x in tree_leaves(arguments) if isinstance(x, Tensor) and not x.is_cpu]
    if operation is torch.ops.aten.index.Tensor:  # Its shape depends on values only under a mask.
        return any(x.dtype == torch.bool for x in inputs[1:])
    needs_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
    is_copy = operation.overloadpacket in (torch.ops.aten._to_copy, torch.ops.aten.copy_)
    return bool(inputs and (needs_values or (is_copy and result.is_cpu)))


class _Watcher(TorchDispatchMode):
    reason: str | None = None

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        if reads_on_host(operation, args, result):
            self.reason = f"your module reads a value back from the device ({operation})."
        return result


def why_not_replayable(model: Model, device: torch.device, extra_loss: ExtraLoss | None = None) -> str | None:
    """Try two forward passes in training mode, since the first may fill a cache."""
    if extra_loss is not None and not isinstance(extra_loss.function, nn.Module):
        return "extra_loss is a plain function, whose state cannot be watched. Make it an nn.Module."
    # The trial must leave no trace in the loss's own buffers.
    loss = copy.deepcopy(extra_loss)
    watched = nn.ModuleList([model] if loss is None else [model, cast(nn.Module, loss.function)])
    with on_bench(model, device) as bench, torch.random.fork_rng([]):
        x, weight = bench.training_noise().to(device), torch.ones((), device=device)
        shape = model.latent_shape(x.shape[1])
        frames = torch.full((len(x),), shape[0], device=device)

        def run() -> None:
            context = model.summarise(latent := bench.latents(x), frames)
            if loss is not None:
                loss(latent, context, frames, weight)

        model.train()
        with _Watcher() as watcher:
            run()
        before = _host_state(watched)
        run()
        changed = next(
            (name for name, state in _host_state(watched).items() if before.get(name) != state), None
        )
    return watcher.reason or (
        changed and f"each call of your module changes {changed}, which is on the host."
    )


def _host_state(model: nn.Module) -> dict[str, object]:
    generators = {
        "Python's random state": random.getstate(),
        "NumPy's random state": np.random.get_state(),
        "torch's random state": torch.default_generator,
    }
    attributes = {
        f"its attribute {name!r} in {type(module).__name__} {place[2:]}": value
        for place, module in model.named_modules()
        for name, value in (
            vars(module) | {"_buffers": None} | dict(module.named_buffers(recurse=False))
        ).items()
    }
    return {name: _state_of(value) for name, value in (generators | attributes).items()}


def _state_of(value: Any, depth: int = 3) -> object:
    """A copy that can be compared. A graph holds a tensor's address, so another tensor is a change too."""
    if isinstance(value, Tensor):
        return _Same(value), value._version if value.is_cpu else None
    if isinstance(value, torch.Generator):
        value = value.get_state().numpy()
    elif isinstance(value, np.random.Generator):
        value = value.bit_generator.state
    elif isinstance(value, np.random.RandomState | random.Random):
        value = value.getstate() if isinstance(value, random.Random) else value.get_state()
    if isinstance(value, dict | list | tuple) and depth:
        return [_state_of(each, depth - 1) for each in (value.values() if isinstance(value, dict) else value)]
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return repr(value) if isinstance(value, int | float | str | np.number) else None


class _Same:
    """Equal only for the very same tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.tensor is self.tensor
