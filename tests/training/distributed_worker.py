"""What test_distributed.py runs under torchrun: python distributed_worker.py JOB SETTINGS-AS-JSON OUT."""

import json
import os
import signal
import sys
from pathlib import Path

import safetensors.torch
import torch

import cpc
import encoders
from cpc.cli.main import main
from cpc.modalities.image import source as images
from cpc.runtime.world import joined
from cpc.training.learner import Learner
from cpc.training.setup import set_up
from cpc.training.shares import own_rows
from encoders.networks.logmel import SpectralEncoder

CPU = torch.device("cpu")


def third_gradient(settings, world):
    """Two updates at a rate of almost zero first fill the bank."""
    setup = set_up(cpc.make_config(**settings | {"learning_rate": 1e-12}))
    learner = Learner(setup.model, setup.config, CPU, world)
    for step in range(2):
        learner.update(setup.batch(step, own_rows(learner.shares)), step)
    learner.optimiser.step = lambda _: learner.gradient_sum and learner.gradient_sum()
    learner.bank_filler = None
    tally = torch.stack(learner.update(setup.batch(2, own_rows(learner.shares)), 2))
    gradients = {
        name: weight.grad.contiguous() for name, weight in learner.named_parameters() if weight.requires_grad
    }
    bank = {} if learner.bank is None else learner.bank.state_dict()
    return gradients | bank | {"loss": tally[1] / tally[0], "predictions": tally[0]}


class Own(torch.nn.Linear):
    geometry = encoders.Geometry(hop=100, receptive_field=200)

    def __init__(self, rank):
        torch.manual_seed(rank)
        super().__init__(200, 8)
        self.rank, self.never, self.on_rank_1 = (
            rank,
            *(torch.nn.Parameter(torch.ones(1, 8)) for _ in range(2)),
        )

    def forward(self, x):
        return super().forward(x[..., 0].unfold(1, 200, 100)) * (self.on_rank_1 if self.rank else 1)


def train(settings, out):
    """Rank 1 sends itself the signal `interrupt` in its fifth update, unless the job has been restarted."""
    number, learn, calls = settings.pop("interrupt", 0), Learner.learn, iter(range(1, 10_000))

    def interrupted(*arguments):
        if next(calls) == 5 and os.environ["RANK"] == "1" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            signal.raise_signal(number)
        return learn(*arguments)

    Learner.learn = interrupted if number else learn
    try:
        cpc.train(cpc.make_config(out=out, **settings))
    finally:
        Learner.learn = learn


if __name__ == "__main__":
    job, cases, folder = sys.argv[1], json.loads(sys.argv[2]), Path(sys.argv[3])
    with joined(CPU) as world:
        for name, case in cases.items():
            if job == "gradients":
                safetensors.torch.save_file(third_gradient(case, world), folder / f"{name}-{world.rank}")
            elif job == "own encoder":
                model = cpc.train(cpc.make_config(out=folder / name, **case), encoder=Own(world.rank))
                safetensors.torch.save_file(model.state_dict(), folder / f"{name}-{world.rank}")
            elif job == "commands":
                # Small batches, so that both ranks get several and the last round is incomplete.
                SpectralEncoder.batch_samples, images.CPU_BATCH_PIXELS = 50_000, 6 * 49 * 16
                assert main(case) == 0
            else:
                try:
                    train(case, folder / name.partition("+")[0])
                except SystemExit as stop:
                    (folder / f"{name}-status-{world.rank}").write_text(str(stop.code))
    threads = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in threads), f"These may abort the process at its exit: {threads}"
