"""A whole update on fake CUDA tensors, with CUDA's autocast and the optimiser. It needs no card.

Run as a script, it prints what each preset's update asks of a device.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import tyro
from noise_data import noise_setup
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from cpc.config.presets import PRESETS
from cpc.config.training import TrainConfig
from cpc.data.batch import as_tensors
from cpc.data.resident import Resident
from cpc.training.learner import Learner
from cpc.training.precision import fast_kernels
from cpc.training.replayable import reads_on_host
from cpc.training.shares import own_rows
from cpc.training.step import forward

CUDA = torch.device("cuda", 0)
H100 = SimpleNamespace(multi_processor_count=132, shared_memory_per_block_optin=232_448)
# These only allocate, or describe a tensor.
FREE = ("empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view", "device", "lift_fresh")


@dataclass
class Count:
    operations: Counter[str] = field(default_factory=Counter)
    """By name. A recurrent layer counts as one each way."""
    of_optimiser: int = 0
    """How many of the operations are the optimiser's, with its clipping and its guard."""
    bytes: int = 0
    """Of every operation's arguments and results, as if nothing were cached."""
    flop: int = 0
    """Of matrix products and convolutions."""
    host_reads: int = 0
    weights: int = 0


def count_update(
    config: TrainConfig, fuses: bool = True, plant: Callable[[Learner], Any] | None = None
) -> Count:
    """Of the second update, since the first also makes the optimiser's state. `plant` may add a fault."""
    with fake_learner(config, fuses, plant) as (learner, plan):
        with _Counter():
            learner.apply_plan(plan)
        counter, step = _Counter(), learner.optimiser.step

        def counted_step(*arguments: Any) -> Tensor:
            before = counter.count.operations.total()
            finite = step(*arguments)
            counter.count.of_optimiser = counter.count.operations.total() - before
            return finite

        with counter, patch.object(learner.optimiser, "step", counted_step):
            learner.apply_plan(plan)
        counter.count.weights = sum(each.numel() for each in learner.parameters())
    return counter.count


def graph_breaks(config: TrainConfig, plant: Callable[[Learner], Any] | None = None) -> list[str]:
    """Why torch.compile cannot take the forward pass whole, from augmentation to loss, but for an RNN."""
    with fake_learner(config, True, plant) as (learner, plan):
        torch.compiler.reset()
        try:
            with patch.object(torch._dynamo.config, "allow_rnn", True):
                part = learner.planner.unpack(plan, learner.resident).parts[0]
                torch.compile(forward, fullgraph=True, backend="eager")(learner.stages, part)
        except torch._dynamo.exc.TorchDynamoException as error:
            return [str(error)]
    return []


@contextmanager
def fake_learner(
    config: TrainConfig, fuses: bool, plant: Callable[[Learner], Any] | None
) -> Iterator[tuple[Learner, dict[str, Tensor]]]:
    """With one update's plan, for a corpus on the device where there can be one."""
    # Log-mel filters and pretrained models need real numbers.
    is_real = config.model.kind != "image" or config.transfer.teacher or config.run.init
    with torch.device("cpu" if is_real else "meta"):
        setup = noise_setup(config)
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def on_card(tensor: Tensor) -> Tensor:
        with mode:
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CUDA)

    def moved(module: nn.Module, _: object) -> nn.Module:
        for each in module.modules():
            for name, weight in list(each.named_parameters(recurse=False)):
                setattr(each, name, nn.Parameter(on_card(weight), weight.requires_grad))
            for name, buffer in list(each.named_buffers(recurse=False)):
                setattr(each, name, on_card(buffer))
        return module

    with ExitStack() as held:
        for stand_in in _stand_ins():
            held.enter_context(stand_in)
        with patch.object(Learner, "to", moved), patch("cpc.training.learner.can_fuse", lambda _: fuses):
            learner = Learner(setup.model, setup.config, CUDA)
        batch = setup.batch(0, own_rows(learner.shares), "device" if setup.train.pieces() else "host")
        plan = {name: on_card(each) for name, each in as_tensors(learner.planner.pack(batch, 0)).items()}
        if pieces := setup.train.pieces():
            learner.resident = Resident(pieces, torch.device("cpu"))
            learner.resident.numbers = on_card(learner.resident.numbers)
        if plant:
            plant(learner)
        with mode, fast_kernels(learner.precision, CUDA, fuses):
            yield learner, plan


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.count = Count()

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        if name.startswith(("_foreach_", "_fused_")) and name.endswith("_"):
            result: Any = None  # Some have no fake version.
            args = (*args, args[0])
        else:
            result = 1 if name == "_local_scalar_dense" else operation(*args, **kwargs)
        self.count.host_reads += reads_on_host(operation, args, result)
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, Tensor) and x.is_cuda]
        if tensors and not operation.is_view and name not in FREE:
            self.count.operations[name] += 1
            # A view that repeats its numbers does not read them from memory again.
            self.count.bytes += sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors)
            self.count.flop += _flop(name, args, result)
        return result


def _flop(name: str, args: Any, result: Any) -> int:
    if name.rstrip("_") in ("mm", "bmm", "addmm", "baddbmm"):
        left, right = args[1:3] if "add" in name else args[:2]
        return int(2 * left.numel() * right.shape[-1])
    if name.startswith("recurrence"):
        return int(2 * args[0].shape[:2].numel() * args[1].numel())
    if name == "cudnn_rnn":
        x, weights, _, backward = args
        return int(
            (4 if backward else 2) * x.shape[:2].numel() * sum(w.numel() for w in weights if w.ndim > 1)
        )
    formula = flop_registry.get(getattr(torch.ops.aten, name, None))
    return int(formula(*args, out_val=result)) if formula else 0


def _stand_ins() -> list[Any]:
    """For what needs a driver."""
    return [
        patch("torch.cuda.get_device_capability", lambda *_: (9, 0)),
        patch("torch.cuda.get_device_properties", lambda *_: H100),
        patch("torch.cuda.is_current_stream_capturing", lambda: False),
        patch("torch.cuda.is_bf16_supported", lambda *_, **__: True),
        patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        patch("cpc.training.learner.why_not_replayable", lambda *_: None),  # Its trial needs real values.
        patch.object(Tensor, "backward", _backward),
        patch.object(nn.GRU, "forward", _recur),
        patch.object(nn.LSTM, "forward", _recur),
    ]


def _recur(rnn: nn.RNNBase, x: Tensor, _: object = None) -> tuple[Tensor, None]:
    return _recurrence(x, list(rnn.parameters()), rnn.hidden_size, False)[0], None


@torch.library.custom_op("fake_card::cudnn_rnn", mutates_args=())
def _recurrence(x: Tensor, weights: list[Tensor], width: int, backward: bool) -> list[Tensor]:
    """Only its shapes are ever used: the outputs, or the gradients of x and the weights."""
    return (
        [torch.empty_like(each) for each in (x, *weights)] if backward else [x.new_empty(*x.shape[:2], width)]
    )


def _recurrence_backward(ctx: Any, _: object) -> tuple[Any, ...]:
    of_x, *of_weights = _recurrence(ctx.inputs[0], ctx.inputs[1], 0, True)
    return of_x, of_weights, None, None


_recurrence.register_fake(_recurrence._init_fn)
_recurrence.register_autograd(
    _recurrence_backward, setup_context=lambda ctx, inputs, output: setattr(ctx, "inputs", inputs)
)


@torch.no_grad()
def _backward(loss: Tensor) -> None:
    """What autograd's engine does, which starts a thread for each card."""
    waiting, unseen = Counter[Any](), [loss.grad_fn]
    while unseen:
        for node, _ in unseen.pop().next_functions:  # type: ignore[union-attr]
            waiting[node] += 1
            unseen += [node] if node is not None and waiting[node] == 1 else []
    gradients: dict[tuple[Any, int], Tensor] = {(loss.grad_fn, 0): torch.ones_like(loss)}
    ready: list[Any] = [loss.grad_fn]
    while ready:
        node = ready.pop()
        given = [gradients.pop((node, slot), None) for slot in range(len(node._input_metadata))]
        if hasattr(node, "variable"):
            node.variable.grad = given[0]
            continue
        found = (
            node.apply(*given)
            if isinstance(node, torch.autograd.function.BackwardCFunction)
            else node(*given)
        )
        found = found if isinstance(found, tuple) else (found,)
        if isinstance(node, torch.autograd.function.BackwardCFunction):  # Its edges are those of its tensors.
            wanted = iter(each for each, needed in zip(found, node.needs_input_grad, strict=True) if needed)
            found = [None if target is None else next(wanted) for target, _ in node.next_functions]
        for (target, slot), gradient in zip(node.next_functions, found, strict=True):
            if target is not None and gradient is not None:
                like = target._input_metadata[slot]
                gradient = gradient.sum_to_size(like.shape).to(like.dtype)
                gradients[target, slot] = (
                    gradient + gradients[target, slot] if (target, slot) in gradients else gradient
                )
            waiting[target] -= 1
            ready += [target] if target is not None and not waiting[target] else []


def main(presets: tuple[str, ...] = tuple(PRESETS), fused: bool = True, by_name: bool = False) -> None:
    """
    Args:
        presets: The presets to count.
        fused: With our Triton kernels, each of which is one operation.
        by_name: Also list the operations.
    """
    print(f"{'preset':20} operations  optimiser's     GFLOP        GB  host reads")
    for preset in presets:
        count = count_update(PRESETS[preset], fused)
        print(
            f"{preset:20}{count.operations.total():11,}{count.of_optimiser:13}{count.flop / 1e9:10,.1f}"
            f"{count.bytes / 1e9:10.3f}{count.host_reads:12}",
            *[dict(count.operations.most_common())] * by_name,
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
