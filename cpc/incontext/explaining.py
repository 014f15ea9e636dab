"""Which textbook estimator a regression head behaves like, and what its layers hold."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

from cpc.incontext import textbook
from cpc.incontext.networks import Regressor, build_network
from cpc.incontext.priors import Prior, Tasks
from cpc.incontext.training import fit

log = logging.getLogger(__name__)

USUAL_NOISE, MOST_SIZES, QUERIES_A_DIMENSION, SHOWN_TASKS = 0.5, 12, 4, 100
PENALTIES, RATES = 2.0 ** np.arange(-8, 6.1, 0.25), 2.0 ** np.arange(-9, 0.1, 0.25)


class LinearTasks:
    """Draws linear tasks with w and x from N(0, I).

    Bayes's answer is ridge, with the noise's variance as its penalty.
    """

    def __init__(self, dim: int, noise: float, seed: int) -> None:
        self.dim, self.noise, self._rng = dim, noise, np.random.default_rng(seed)

    def draw(self, tasks: int, rows: int, queries: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the labelled rows, their targets and the queries of so many tasks."""
        x, weights = (
            self._rng.normal(size=(tasks, rows + queries, self.dim)),
            self._rng.normal(size=(tasks, self.dim)),
        )
        return (
            x[:, :rows],
            textbook.answers(weights, x[:, :rows]) + self._rng.normal(0, self.noise, (tasks, rows)),
            x[:, rows:],
        )


@torch.no_grad()
def _ask(
    network: Regressor, method: Callable[..., Any], x: np.ndarray, y: np.ndarray, queries: np.ndarray
) -> list[Any]:
    unit = network.spec.dim**0.5 if network.made_for and network.spec.architecture == "set" else 1
    rows, targets = (
        torch.from_numpy(np.concatenate([x, queries], 1) / unit).float(),
        torch.from_numpy(y).float(),
    )
    return list(map(method, rows.split(128), targets.split(128)))


def compare(network: Regressor, tasks: LinearTasks, count: int) -> dict[str, Any]:
    """Measure a head's distance to each textbook estimator.

    The references' penalty and rates are those that fit the head best, over all context sizes.
    """
    sizes = np.unique(np.geomspace(1, network.spec.max_rows, MOST_SIZES).round().astype(int))
    sizes = np.union1d(sizes, np.arange(1, min(tasks.dim, MOST_SIZES, network.spec.max_rows) + 1))
    # A set head finds the targets' scale from its rows, which takes three.
    sizes = sizes[sizes >= (3 if network.spec.architecture == "set" else 1)].tolist()
    drawn = [tasks.draw(count, size, QUERIES_A_DIMENSION * tasks.dim) for size in sizes]
    own = [torch.cat(_ask(network, network.means, *each)).double().numpy() for each in drawn]

    def linear(weights: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> list[np.ndarray]:
        return [textbook.answers(weights(x, y), queries) for x, y, queries in drawn]

    def best(values: np.ndarray, weights: Callable[..., np.ndarray]) -> tuple[float, list[np.ndarray]]:
        found = ((float(value), linear(lambda x, y, value=value: weights(x, y, value))) for value in values)  # type: ignore[misc]
        return min(found, key=lambda pair: float(np.square(np.subtract(pair[1], own)).mean()))

    penalty, fitted = best(PENALTIES, textbook.ridge)
    (step, stepped), (rate, passed) = (
        best(RATES, lambda x, y, r: r * textbook.moments(x, y)),
        best(RATES, textbook.sgd_pass),
    )
    references = {
        "Bayes ridge": linear(lambda x, y: textbook.ridge(x, y, tasks.noise**2)),
        "fitted ridge": fitted,
        "least squares": linear(textbook.least_squares),
        "gradient step": stepped,
        "SGD pass": passed,
        "3 nearest neighbours": [textbook.nearest_neighbours(*each) for each in drawn],
    }
    distances = {}
    for name, theirs in references.items():
        spd = np.array([textbook.spd(a, b, tasks.dim) for a, b in zip(own, theirs, strict=True)])
        ilwd = np.array([textbook.ilwd(a, b, each[2]) for a, b, each in zip(own, theirs, drawn, strict=True)])
        distances[name] = {
            "spd": spd.mean(1).tolist(),
            "median_spd": np.median(spd, 1).tolist(),
            "ilwd": ilwd.mean(1).tolist(),
            "median_ilwd": np.median(ilwd, 1).tolist(),
            # From as many rows as inputs on, all good estimators agree.
            "short_spd": float(spd[np.array(sizes) < max(sizes[0] + 1, tasks.dim)].mean()),
        }
    x, y, queries = (each[:SHOWN_TASKS] for each in drawn[-1])
    implied = {
        "implied": textbook.least_squares(queries, own[-1][:SHOWN_TASKS]),
        "bayes": textbook.ridge(x, y, tasks.noise**2),
    }
    return {
        "dim": tasks.dim,
        "noise": tasks.noise,
        "context_sizes": sizes,
        "nearest": min(
            (name for name in distances if name != "fitted ridge"),
            key=lambda name: distances[name]["short_spd"],
        ),
        "fitted": {"penalty": penalty, "step_rate": step, "sgd_rate": rate},
        "distances": distances,
        "weights": {name: each.tolist() for name, each in implied.items()},
    }


def probe_layers(network: Regressor, tasks: LinearTasks, count: int) -> dict[str, dict[str, list[float]]]:
    """Give each layer's held-out R^2, from the states of one query along each axis."""
    x, y, _ = tasks.draw(count, min(2 * tasks.dim, network.spec.max_rows), 0)
    queries, half = np.tile(np.eye(tasks.dim) * tasks.dim**0.5, (count, 1, 1)), 3 * count // 4
    layers = [
        scale(torch.cat(each).flatten(1).double().numpy())
        for each in zip(*_ask(network, network.states, x, y, queries), strict=True)
    ]
    probes = {
        "linear": RidgeCV((0.1, 10, 1000)),
        "mlp": MLPRegressor(hidden_layer_sizes=[64], alpha=0.1, max_iter=40, random_state=0),
    }
    with warnings.catch_warnings(action="ignore"):  # The perceptron's budget is fixed on purpose.
        return {
            name: {
                kind: [
                    float(probe.fit(each[:half], target[:half]).score(each[half:], target[half:]))
                    for each in layers
                ]
                for kind, probe in probes.items()
            }
            for name, target in (
                ("moments", scale(textbook.moments(x, y))),
                ("weights", scale(textbook.least_squares(x, y))),
            )
        }


def trained_on_one_task(like: Regressor, noise: float, steps: int, device: torch.device) -> Regressor:
    """Train the probes' control: the same network, which never needs to learn from its context."""
    spec = replace(like.spec, prior="linear")
    control, prior, generator = (
        build_network(spec, like.made_for),
        Prior(spec, spec.seed),
        torch.Generator().manual_seed(0),
    )
    assert isinstance(control, Regressor)

    def draw() -> Tasks:
        x, y, labelled, _ = prior.draw(spec.batch_size)
        unit = spec.dim**0.5 if like.made_for and spec.architecture == "set" else 1
        return Tasks(
            x / unit, x.sum(2) + noise * torch.randn(y.shape, generator=generator), labelled, x.sum(2)
        )

    log.info("Training the control, with its weights w fixed.")
    fit(control, draw, steps, device)
    return control


def explain(
    network: Regressor, noise: float | None, count: int, control_steps: int, device: torch.device
) -> dict[str, Any]:
    """Compare a head with textbook estimators and probe its layers, beside a control."""
    noise, dim = noise or network.spec.noise_deviation or USUAL_NOISE, network.spec.dim
    result = compare(network, LinearTasks(dim, noise, 0), count)
    control = trained_on_one_task(network, noise, control_steps, device)
    probed = {"head": network, "control": control}
    return result | {
        "probes": {
            name: probe_layers(each, LinearTasks(dim, noise, 1), 4 * count) for name, each in probed.items()
        }
    }
