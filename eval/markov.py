"""A lexinvariant model on Markov chains that it has never seen, beside the Bayes predictor."""

import tempfile
import time
from pathlib import Path

import benchmarking  # noqa: F401
import numpy as np
import torch
import tyro

import cpc
import encoders
from cpc.cli.process import set_up_process
from cpc.features.surprise import measure_of

SYMBOLS, LENGTH, SCORED, CONCENTRATION = 4, 64, 16, 0.5
TRAINING_CHAINS, TEST_CHAINS = 60_000, 4000


def chains(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, LENGTH). Each has transitions of its own."""
    thresholds = rng.dirichlet([CONCENTRATION] * SYMBOLS, (count, SYMBOLS)).cumsum(2)[..., :-1]
    found = [rng.integers(SYMBOLS, size=count)]
    while len(found) < LENGTH:
        found.append((rng.random((count, 1)) > thresholds[np.arange(count), found[-1]]).sum(1))
    return np.stack(found, 1)


def bayes_nats(sequences: np.ndarray) -> np.ndarray:
    """(count, LENGTH - 1): the surprise of the Dirichlet posterior at each symbol after the first."""
    rows, counts, found = np.arange(len(sequences)), np.zeros((len(sequences), SYMBOLS, SYMBOLS)), []
    for before, symbol in zip(sequences.T, sequences.T[1:], strict=False):
        weights = counts[rows, before] + CONCENTRATION
        found.append(-np.log(weights[rows, symbol] / weights.sum(1)))
        counts[rows, before, symbol] += 1
    return np.stack(found, 1)


def model_nats(run: Path, sequences: np.ndarray) -> np.ndarray:
    measure = measure_of(encoders.load(run), "marginal")
    return np.stack([torch.cat(list(measure.over(measure.model.read(each, None)))) for each in sequences])


def main(out: Path = Path("runs/markov"), seed: int = 0, device: str = "auto") -> None:
    """Prints the NLL over the last 16 positions, and the audit.

    Args:
        out: The run folder.
        seed: Of the run. The chains are the same for every seed.
        device: Where to compute.
    """
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(
            data := Path(folder, "chains.txt"), chains(TRAINING_CHAINS, np.random.default_rng(0)), "%d"
        )
        start = time.perf_counter()
        cpc.train(
            cpc.make_config(lexinvariant=True, data=data, out=out, seed=seed, device=device, carve="evenly")
        )
    minutes, test = (time.perf_counter() - start) / 60, chains(TEST_CHAINS, np.random.default_rng(1))
    own, best = (nats[:, -SCORED:].mean(1) for nats in (model_nats(out, test), bayes_nats(test)))
    error = np.std(own - best) / np.sqrt(len(test))
    print(
        f"After {minutes:.1f} minutes the NLL is {own.mean():.3f}, and Bayes's {best.mean():.3f}. "
        f"Their difference has a standard error of {error:.3f}."
    )
    print(cpc.audit(out, device=device))


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)
