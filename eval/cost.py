"""An estimate of what the large presets' full runs cost, from counted operations and bytes."""

from typing import Any, NamedTuple

import benchmarking  # noqa: F401
import numpy as np
import torch
import tyro
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import cpc
from cpc.data.windows import Batch
from cpc.training.config import TrainConfig
from cpc.training.learner import Learner
from cpc.training.planner import plan_update
from cpc.training.staging import as_tensors
from encoders.model import build_model

META = torch.device("meta")
IMAGENET_IMAGES = 1_281_167
# Windows or images of the whole run. The papers give no length for images, so 200 passes are assumed.
RUNS = {
    "speech-paper": 300_000 * 64,
    "speech-modified": 300_000 * 8,
    "image-medium": 200_000 * 128,
    "imagenet-paper": 200 * IMAGENET_IMAGES,
    "imagenet-v2": 200 * IMAGENET_IMAGES,
}


class Count(NamedTuple):
    flop: float
    """Of matrix products and convolutions, forward and backward."""
    numbers: float
    """Read or written by any operation, as if none were fused or cached."""
    weights: int


class _NumberCounter(TorchDispatchMode):
    numbers = 0

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.numbers += sum(x.numel() for x in tree_leaves((args, result)) if isinstance(x, torch.Tensor))
        return result


def _batched_product(_: Any, left: Any, right: Any, **__: Any) -> int:
    return 2 * left.numel() * right[-1]


def count_update(config: TrainConfig) -> Count:
    """On the meta device, where a recurrent layer is its matrix products. The optimiser is left out."""
    spec, rows = config.model, np.arange(config.schedule.batch_size)
    if spec.kind == "image":
        with META:
            model = build_model(spec)
        x, length = np.zeros((len(rows), spec.image.short_side, spec.image.short_side, 3), np.uint8), 1
    else:
        model, length = (
            build_model(spec),
            round(config.schedule.window_seconds * (spec.audio.sample_rate or 0)),
        )
        x = np.zeros((len(rows), length, spec.audio.channels), np.float32)
    learner = Learner(model, config, META)
    plan = as_tensors(
        plan_update(learner.feed, learner.parts, Batch(x, np.full(len(rows), length), rows, rows, rows), 0)
    )
    # torch's counter lacks the in-place product that the loss uses.
    flops = FlopCounterMode(display=False, custom_mapping={torch.ops.aten.baddbmm_: _batched_product})
    with flops, _NumberCounter() as counter:
        learner.backward({name: tensor.to(META) for name, tensor in plan.items()})
    return Count(flops.get_total_flops(), counter.numbers, sum(each.numel() for each in learner.parameters()))


def main(tflops: float = 400.0, terabytes_per_second: float = 2.5) -> None:
    """The time is that of the arithmetic plus that of the memory traffic, at 2 bytes a number.

    Args:
        tflops: The card's sustained rate of half-precision matrix products.
        terabytes_per_second: Its sustained memory bandwidth.
    """
    print(f"{'preset':16} M weights  GFLOP/item  MB/item  M items   EFLOP      PB  est. hours")
    for preset, items in RUNS.items():
        config = cpc.make_config(preset, **{"first_step": 2} if "image" in preset else {})
        count, batch = count_update(config), config.schedule.batch_size
        flop, traffic = count.flop / batch, 2 * count.numbers / batch
        hours = items * (flop / tflops + traffic / terabytes_per_second) / 1e12 / 3600
        print(
            f"{preset:16}{count.weights / 1e6:10.1f}{flop / 1e9:12,.1f}{traffic / 1e6:9,.0f}"
            f"{items / 1e6:9.1f}{items * flop / 1e18:8.2f}{items * traffic / 1e15:8.1f}{hours:12,.1f}"
        )


if __name__ == "__main__":
    tyro.cli(main)
