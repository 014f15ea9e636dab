"""Times one contender of speed.py in a process of its own, and prints the result as JSON.

CPC_audio's package is also called `cpc`, so each contender imports what it needs only when chosen.
"""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch
from benchmarking import median_seconds, process_bytes

WINDOW, FRAMES, DIM, HORIZON, NEGATIVES, BANK = 20_480, 128, 256, 12, 128, 65_536

Step = Callable[[], object]


def windows(batch: int) -> torch.Tensor:
    return 0.1 * torch.randn(batch, WINDOW, 1)


def make_learner(batch: int, device: torch.device, precision: str, preset: str) -> Any:
    from cpc import make_config
    from cpc.training.learner import Learner
    from encoders.models.build import build_model

    config = make_config(preset, batch_size=batch, precision=precision)
    return Learner(build_model(config.model), config, device)


def ours(batch: int, device: torch.device, precision: str, preset: str) -> Step:
    """The trainer's own update, sampling of negatives and metrics included."""
    from cpc.data.sampler import HostBatch

    learner, rows = make_learner(batch, device, precision, preset), np.arange(batch)
    data = HostBatch(windows(batch).numpy(), np.full(batch, WINDOW), rows, rows, rows * FRAMES)
    return lambda: learner.update(data, 0)


def plain(batch: int, device: torch.device, _: str, preset: str) -> Step:
    from plain_reference import plain_waveform_latents, reference_infonce

    learner, x = make_learner(batch, device, "fp32", preset), windows(batch)
    optimiser = torch.optim.Adam(learner.parameters(), 2e-4)

    def step() -> None:
        latent = plain_waveform_latents(learner.model.encoder, x.to(device))
        negatives = torch.randint(batch * FRAMES, (batch, NEGATIVES)).tolist()
        context = learner.model.context(latent)[0]
        reference_infonce(learner.head, context, latent, [FRAMES] * batch, negatives).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def cpc_audio(batch: int, device: torch.device, _: str, preset: str) -> Step:
    """Its model with a GRU and linear scorers, updated as its training loop does."""
    # It imports this for phone decoding, which no update touches.
    sys.modules.setdefault("progressbar", ModuleType("progressbar"))
    networks, criteria = import_module("cpc.model"), import_module("cpc.criterion.criterion")
    width, norm = {"speech-modified": (DIM, "layerNorm"), "speech-paper": (2 * DIM, "ID")}[preset]
    context = networks.CPCAR(width, DIM, False, 1, mode="GRU")
    model = networks.CPCModel(networks.CPCEncoder(width, norm), context).to(device)
    criterion = criteria.CPCUnsupersivedCriterion(HORIZON, DIM, width, NEGATIVES, rnnMode="linear").to(device)
    optimiser = torch.optim.Adam([*model.parameters(), *criterion.parameters()], 2e-4)
    x = windows(batch).transpose(1, 2).contiguous()

    def step() -> None:
        criterion(*model(x.to(device), None))[0].sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def bank_loss(batch: int, device: torch.device, *_: str) -> Step:
    """The loss alone, forward and backward. The bank is made in the step, so that it counts as added."""
    from cpc import InfoNCE
    from cpc.objective.bank import MemoryBank

    head = InfoNCE(DIM, DIM, HORIZON, num_negatives=NEGATIVES).to(device)
    context, latent = torch.randn(2, batch, FRAMES, DIM, device=device, requires_grad=True)

    def step() -> None:
        bank = MemoryBank(BANK, DIM).to(device)
        bank.latents.normal_()
        bank.ids.copy_(batch * FRAMES + torch.arange(BANK))
        head(context, latent, bank=bank).loss.backward()

    return step


def memory(device: torch.device, peak: bool) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved() if peak else torch.cuda.memory_reserved()
    return process_bytes("VmHWM" if peak else "VmRSS")


def measure(step: Step, device: torch.device) -> dict[str, float]:
    before, seconds = (
        memory(device, peak=False),
        median_seconds(step, device.type, seconds=1 if device.type == "cuda" else 3),
    )
    return {"seconds": seconds, "added_mb": (memory(device, peak=True) - before) / 1e6}


if __name__ == "__main__":
    name, root, batch_size, device_name, *names = sys.argv[1:]
    sys.path.insert(0, root)
    contenders: list[Callable[[int, torch.device, str, str], Step]] = [ours, plain, cpc_audio, bank_loss]
    build = next(contender for contender in contenders if contender.__name__ == name)
    chosen = torch.device(device_name)
    print(json.dumps(measure(build(int(batch_size), chosen, *names), chosen)))
