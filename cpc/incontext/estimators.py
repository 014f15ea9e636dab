"""A trained head as a scikit-learn estimator. Fitting keeps the labelled rows, and changes no weight."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from cpc.heads import Logistic, Prototypes
from cpc.heads.calibration import held_out_logits, log_softmax, sharpness
from cpc.heads.classifier import ProbabilityMixin
from cpc.heads.normaliser import Normaliser
from cpc.incontext.config import HeadSpec
from cpc.incontext.memory import as_seen
from cpc.incontext.networks import HeadNetwork, Regressor, build_network
from encoders.errors import InputError
from encoders.models.description import CONFIG_FILE, WEIGHTS_FILE, read_config

QUERIES_AT_ONCE, COMPARED_ANCHORS = 128, 48


def load_network(folder: Path) -> HeadNetwork:
    """Load the frozen network of a head's folder."""
    if not (folder / CONFIG_FILE).is_file() or "head" not in (config := read_config(folder)):
        raise InputError(
            f"{folder} is no head. Give the --out of cpc head train; --head also takes ridge, prototypes, "
            "logistic and gaussian."
        )
    try:
        network, tensors = (
            build_network(HeadSpec(**config["head"]), config["made_for"]),
            safetensors.torch.load_file(folder / WEIGHTS_FILE),
        )
        network.memory = {
            name.removeprefix("memory."): tensors.pop(name)
            for name in list(tensors)
            if name.startswith("memory.")
        }
        network.load_state_dict(tensors)
    except (safetensors.SafetensorError, RuntimeError, KeyError, TypeError, FileNotFoundError) as error:
        raise InputError(f"The head in {folder} is damaged ({error}). Train it again.") from None
    return network.eval().requires_grad_(False)


def load_head(folder: str | os.PathLike[str]) -> "InContextClassifier | InContextRegressor":
    """Load the folder that `cpc head train` wrote, as a scikit-learn estimator.

    head = cpc.load_head("heads/regression").fit(few_rows, their_targets)
    estimates = head.predict(new_rows)
    """
    network = load_network(Path(folder).expanduser()).double()
    return InContextRegressor(network) if isinstance(network, Regressor) else InContextClassifier(network)


def open_head(
    name: str, regresses: bool, features: dict[str, Any] | None, upgraded: Callable[[Any], Any] = dict
) -> Any:
    """Load a head, and refuse it if it was made for another task or for other `features`.

    `upgraded` puts the stored description of its features into the present names.
    """
    head = load_head(name)
    if isinstance(head, InContextRegressor) != regresses:
        wanted = "regression" if regresses else "classes"
        raise InputError(
            f"--head {name} is not for {wanted}. Train one with --task {wanted}, or give --head ridge."
        )
    if (
        features is not None
        and (made_for := head.network.made_for and upgraded(head.network.made_for)) != features
    ):
        other = next((key for key in features if made_for and made_for.get(key) != features[key]), None)
        cause = (
            f"was made for another {other} ({made_for[other]})"
            if made_for and other
            else "was made without --run"
        )
        raise InputError(
            f"--head {name} {cause}. Train one with this --run, --layer and --pool, or give --head ridge."
        )
    return head


class _InContext(BaseEstimator):
    def __init__(self, network: Any) -> None:
        self.network = network

    @property
    def max_rows(self) -> int:
        return int(self.network.spec.max_rows)

    @property
    def normaliser(self) -> Normaliser | None:
        """The one that a run's vectors must go through first, if the head has seen that run's data."""
        memory = self.network.memory
        return Normaliser(memory["mean"].numpy(), memory["scale"].numpy()) if memory else None

    def _keep(self, X: Any, y: Any) -> np.ndarray:
        self.rows_, y = validate_data(self, X, np.asarray(y), dtype=np.float64)
        if len(y) > self.max_rows:
            raise InputError(
                f"This head was trained for at most {self.max_rows} labelled rows, and got {len(y):,}. Give "
                "--head ridge, which takes any number, or train one with a higher --max-rows."
            )
        if self.network.made_for is None and self.rows_.shape[1] != self.network.spec.dim:
            raise InputError(f"This head takes {self.network.spec.dim} features, not {self.rows_.shape[1]}.")
        return y

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _in_parts(self, rows: np.ndarray, queries: np.ndarray) -> Iterator[Tensor]:
        for first in range(0, len(queries), QUERIES_AT_ONCE):
            x = torch.from_numpy(np.vstack([rows, queries[first : first + QUERIES_AT_ONCE]]))
            yield as_seen(x, self.network.memory)[None]


class InContextClassifier(ProbabilityMixin, _InContext):
    """Classifies queries in one forward pass over the labelled rows."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Keep the labelled rows (rows, dim). A run's head is also calibrated, holding out whole `groups`."""
        self.classes_, self.numbers_ = np.unique(self._keep(X, y), return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"A classifier needs two classes, and got one class: {self.classes_[0]}.")
        self.sharpness_ = 1.0
        # Real classes are not the prior's, so a run's head gets its temperature as any other does, and a
        # second opinion: the mean of the two loses at most log 2 on a row where either is sure and wrong.
        if self.network.made_for is not None:
            second = Logistic().fit(self.rows_, self.numbers_, groups)
            self.coef_, self.intercept_ = second.coef_, second.intercept_
            self.sharpness_ = self._sharpness(groups)
        return self

    def _sharpness(self, groups: Any) -> float:
        x, y, guess = self.rows_, self.numbers_, 1.0
        if "anchors" in self.network.memory:  # With nothing held out, it is as sure as prototypes are.
            some = self.network.memory["anchors"][:COMPARED_ANCHORS].double().numpy()
            own, usual = self._logits(x, y, some), Prototypes().fit(x, y).predict_log_proba(some)
            guess = float(usual.std(1).mean() / (own.std(1).mean() + 1e-9))
        return sharpness(
            *held_out_logits(y, groups, lambda known, own, scored: self._logits(x[known], own, x[scored])),
            guess,
        )

    def _logits(self, x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
        parts = self._in_parts(x, queries)
        return torch.cat(
            [self.network(each, torch.tensor(y)[None], int(y.max()) + 1)[0] for each in parts]
        ).numpy()

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Give log probabilities (rows, classes), in the order of `classes_`."""
        queries = self._checked(X)
        own = log_softmax(self.sharpness_ * self._logits(self.rows_, self.numbers_, queries))
        if not hasattr(self, "coef_"):
            return own
        return np.logaddexp(own, log_softmax(queries @ self.coef_.T + self.intercept_)) - np.log(2)


class InContextRegressor(RegressorMixin, _InContext):
    """Predicts a distribution for each query in one forward pass over the labelled rows."""

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the labelled rows (rows, dim) and their targets."""
        y, spec = self._keep(X, y).astype(float), self.network.spec
        self.shift_, self.unit_ = 0.0, 1.0
        if spec.architecture == "causal" and self.network.made_for:  # It knows only its prior's units.
            self.shift_, self.unit_ = (
                float(y.mean()),
                float(y.std() / (spec.dim if spec.prior == "linear" else 1) ** 0.5) + 1e-12,
            )
        self.targets_ = (y - self.shift_) / self.unit_
        return self

    def _with_queries(self, X: Any) -> Iterator[Tensor]:
        queries = self._checked(X)
        return self._in_parts(self.rows_, queries)

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's mean."""
        means = [self.network.means(x, torch.tensor(self.targets_)[None])[0] for x in self._with_queries(X)]
        return self.shift_ + self.unit_ * torch.cat(means).numpy()

    def predict_quantiles(self, X: Any, levels: Any) -> np.ndarray:
        """Give each row's quantiles, as (rows, levels)."""
        if not all(0 < level < 1 for level in levels):
            raise InputError("The levels of quantiles must lie between 0 and 1.")
        bars = (self.network(x, torch.tensor(self.targets_)[None]) for x in self._with_queries(X))
        found = [torch.stack([each.quantile(level)[0] for level in levels], 1) for each in bars]
        return self.shift_ + self.unit_ * torch.cat(found).numpy()

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Give the ends of each row's central interval, as (rows, 2)."""
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])
