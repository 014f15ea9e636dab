"""An in-context head against Pyro's NUTS and variational inference, on the prior of random networks."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import torch
import tyro
from head_priors import SET, UNSEEN_SEED, trained
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoDiagonalNormal
from torch import Tensor

from cpc.incontext.priors import HIDDEN_UNITS, NOISES, Prior

DIM, LABELLED = 2, 20
NUTS_SAMPLES, SVI_STEPS, SVI_SAMPLES, TREE_DEPTH = (2, 4, 8, 16, 32, 64), (50, 200, 800), 200, 6


def outputs(weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The prior's network and its noise, from standard normal numbers."""
    first, bias, second, noise = weights.split([DIM * HIDDEN_UNITS, HIDDEN_UNITS, HIDDEN_UNITS, 1])
    mean = (2 * x / DIM**0.5 @ first.view(DIM, -1) + bias).tanh() @ second / HIDDEN_UNITS**0.5
    return mean, NOISES[0] * (NOISES[1] / NOISES[0]) ** torch.special.ndtr(noise)


def model(x: Tensor, y: Tensor) -> None:
    weights = pyro.sample("weights", dist.Normal(torch.zeros((DIM + 2) * HIDDEN_UNITS + 1), 1).to_event(1))
    pyro.sample("y", dist.Normal(*outputs(weights, x)).to_event(1), obs=y)


def nll(samples: Tensor, x: Tensor, y: Tensor) -> float:
    logs = torch.stack([dist.Normal(*outputs(each, x)).log_prob(y) for each in samples])
    return float(np.log(len(samples)) - logs.logsumexp(0).mean())


def posteriors(x: Tensor, y: Tensor) -> Iterator[tuple[str, Tensor]]:
    for count in NUTS_SAMPLES:
        sampler = MCMC(NUTS(model, max_tree_depth=TREE_DEPTH), count, count, disable_progbar=True)
        sampler.run(x, y)
        yield f"NUTS, {count} samples after as many of warm-up", sampler.get_samples()["weights"]
    for steps in SVI_STEPS:
        pyro.clear_param_store()
        guide = AutoDiagonalNormal(model)
        inference = SVI(model, guide, pyro.optim.Adam({"lr": 0.03}), Trace_ELBO())
        for _ in range(steps):
            inference.step(x, y)
        yield f"Variational, {steps} steps", guide.get_posterior().sample((SVI_SAMPLES,))


def main(out: Path = Path("runs/heads"), tasks: int = 20) -> None:
    """All answer the same 20 queries of each task, one task at a time.

    Args:
        out: Where the head goes.
        tasks: How many tasks.
    """
    network = trained("network", SET | {"prior": "network", "dim": DIM}, out, "cpu")
    pyro.set_rng_seed(0)
    found: dict[str, list[tuple[float, float]]] = {}
    for x, y in zip(*Prior(network.spec, UNSEEN_SEED).draw(tasks, LABELLED)[:2], strict=True):
        start = time.perf_counter()
        loss = -network(x[None], y[None, :LABELLED]).log_density(y[None, LABELLED:]).mean()
        found.setdefault("The head", []).append((float(loss), time.perf_counter() - start))
        start = time.perf_counter()
        for name, samples in posteriors(x[:LABELLED], y[:LABELLED]):
            found.setdefault(name, []).append(
                (nll(samples, x[LABELLED:], y[LABELLED:]), time.perf_counter() - start)
            )
            start = time.perf_counter()
    own, own_seconds = np.transpose(found["The head"])
    for name, rows in found.items():
        losses, seconds = np.transpose(rows)
        print(
            f"{name}: NLL {losses.mean():.3f} ({np.mean(losses - own):+.3f}, standard error "
            f"{np.std(losses - own) / tasks**0.5:.3f}), {1000 * np.median(seconds):,.1f} ms, "
            f"{np.median(seconds) / np.median(own_seconds):,.0f} times the head's"
        )


if __name__ == "__main__":
    tyro.cli(main)
