"""In-context heads against the exact answers of their own priors."""

import time
from pathlib import Path
from typing import Any

import benchmarking  # noqa: F401
import head_oracles
import numpy as np
import torch
import tyro
from scipy import stats

from cpc.adaptation.head_training import train_head
from cpc.cli.process import set_up_process
from cpc.incontext.config import HeadConfig
from cpc.incontext.estimators import load_network
from cpc.incontext.explaining import LinearTasks, compare
from cpc.incontext.hints import regression_hints
from cpc.incontext.priors import Prior
from cpc.runtime.settings import override

UNSEEN_SEED, TASKS = 12_345, 200
SET = {"steps": 800, "max_rows": 32}
CAUSAL = {
    "architecture": "causal",
    "dim": 4,
    "noise_deviation": 0.5,
    "max_rows": 5,
    "batch_size": 64,
    "steps": 1500,
    "width": 32,
}
HEADS: dict[str, dict[str, Any]] = {
    "gaussian-known": SET | {"noise_deviation": 1, "width": 24},
    "gaussian": SET | {"width": 24},
    "linear": SET | {"prior": "linear", "dim": 4, "steps": 3000},
    "gp": SET | {"prior": "gp", "dim": 2, "steps": 3000},
    **{
        f"causal-{depth}x{width}": CAUSAL | {"depth": depth, "width": width}
        for depth in (1, 2, 4)
        for width in (16, 32)
    },
    **{f"causal-noise-{noise}": CAUSAL | {"noise_deviation": noise} for noise in (0.125, 1)},
    "causal-long": CAUSAL | {"depth": 4, "width": 48, "steps": 8000},
}


def trained(name: str, settings: dict[str, Any], out: Path, device: str) -> Any:
    """A head that is there already is used as it is."""
    if not (out / name / "config.json").exists():
        start = time.perf_counter()
        train_head(override(HeadConfig(device=device), settings), out / name)
        print(f"{name} trained in {(time.perf_counter() - start) / 60:.1f} minutes.")
    return load_network(out / name)


def classes(network: Any) -> None:
    for shots in (1, 5):
        x, y, labelled, _ = Prior(network.spec, UNSEEN_SEED).draw(TASKS, 5 * shots, 5)
        own = network(x, y[:, :labelled], 5).log_softmax(2).numpy()
        tasks = zip(x.double().numpy(), y.numpy(), strict=True)
        exact = np.array(
            [
                head_oracles.gaussian_classes(
                    a[:labelled], b[:labelled], a[labelled:], network.spec.noise_deviation
                )
                for a, b in tasks
            ]
        )
        nll, best = (
            -np.take_along_axis(each, y[:, labelled:, None].numpy(), 2).mean() for each in (own, exact)
        )
        print(
            f"  {shots} shots: KL {(np.exp(exact) * (exact - own)).sum(2).mean():.4f}, NLL {nll:.3f}, exact "
            f"{best:.3f}"
        )


def regression(network: Any) -> None:
    for labelled in (8, 16, 32):
        x, y, *_ = Prior(network.spec, UNSEEN_SEED).draw(TASKS, labelled)
        bars, truth = network(x, y[:, :labelled]), y[:, labelled:]
        tasks = zip(x.double().numpy(), y.double().numpy(), strict=True)
        best = -np.mean([head_oracles.regression(network.spec.prior, *each, labelled) for each in tasks])
        centre, scale = (
            each[:, labelled:]
            for each in regression_hints(x / network.spec.dim**0.5, y[:, :labelled], False)[:2]
        )
        covered = ((bars.quantile(0.05) < truth) & (truth < bars.quantile(0.95))).float().mean()
        print(
            f"  {labelled} rows: NLL {-bars.log_density(truth).mean():.3f}, exact {best:.3f}, the hints "
            f"alone {-np.mean(stats.t.logpdf(truth, labelled, centre, scale)):.3f}; coverage {covered:.1%}"
        )


def causal(network: Any) -> None:
    result = compare(
        network, LinearTasks(network.spec.dim, network.spec.noise_deviation, UNSEEN_SEED), 5 * TASKS
    )
    spd = ", ".join(f"{name} {own['short_spd']:.4f}" for name, own in result["distances"].items())
    print(f"  SPD: {spd}; the best penalty is {result['fitted']['penalty']:.3g}")


def main(out: Path = Path("runs/heads"), heads: tuple[str, ...] = tuple(HEADS), device: str = "auto") -> None:
    """Each is scored on tasks that it has not seen.

    Args:
        out: Where the heads go.
        heads: The heads to train and score.
        device: Where to train.
    """
    for name in heads:
        network = trained(name, HEADS[name], out, device)
        with torch.no_grad():
            (causal if "causal" in name else classes if "gaussian" in name else regression)(network)


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)
