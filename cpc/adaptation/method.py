"""From labelled rows to a fitted head, with or without fine-tuning."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from cpc.adaptation.backbone import Backbone, in_todays_names
from cpc.adaptation.config import HEADS, AdaptConfig, TuningConfig
from cpc.adaptation.examples import Examples, find_examples
from cpc.adaptation.features import Features
from cpc.adaptation.targets import Targets, read_targets
from cpc.adaptation.tuning import fine_tuned
from cpc.evaluation.precision import mean_precision
from cpc.heads import BayesianRidge, GaussianBayes, Logistic, Prototypes, RidgeClassifier
from cpc.heads.calibration import folds, log_softmax, sharpness
from cpc.heads.label_sets import LabelSetRidge
from cpc.heads.normaliser import Normaliser
from cpc.incontext.estimators import open_head
from encoders.errors import InputError
from encoders.messages import some

CLASSIFIERS = dict(zip(HEADS, (RidgeClassifier, Prototypes, Logistic, GaussianBayes), strict=True))
MOST_REFINING_ROWS, TUNED_POOL_ITEMS = 200, 200
USUAL_COVERAGE = 0.9


def make_head(name: str, regresses: bool, backbone: Backbone | None, for_sets: bool = False) -> Any:
    """Make an unfitted head. A head's folder must suit the `backbone`, if one is given."""
    if for_sets:
        return LabelSetRidge()
    if name not in HEADS:
        upgraded = dict if backbone is None else partial(in_todays_names, model=backbone.model)
        return open_head(name, regresses, None if backbone is None else backbone.identity(), upgraded)
    if regresses and name != "ridge":
        raise InputError(f"--head {name} classifies. For regression choose ridge, or give --task classes.")
    return BayesianRidge() if regresses else CLASSIFIERS[name]()


@dataclass(frozen=True)
class Fitted:
    """Holds a fitted head, which takes a backbone's plain vectors."""

    normaliser: Normaliser
    head: Any
    calibration: float = 1.0
    """Multiplies the logits, or divides the intervals' widths. It comes from held-out rows."""

    def log_probabilities(self, x: np.ndarray) -> np.ndarray:
        """Give (rows, classes) log probabilities, in the order of the head's `classes_`."""
        logs = self.head.predict_log_proba(self.normaliser(x, True))
        return logs if isinstance(self.head, LabelSetRidge) else log_softmax(self.calibration * logs)

    def estimates(self, x: np.ndarray, coverage: float = USUAL_COVERAGE) -> np.ndarray:
        """Give (rows, 3): the mean, and the ends of the interval."""
        mean = self.head.predict(x := self.normaliser(x, False))[:, None]
        return np.hstack([mean, mean + (self.head.predict_interval(x, coverage) - mean) / self.calibration])


def interval_calibration(estimates: np.ndarray, truth: np.ndarray) -> float:
    """Find the divisor of the intervals, at most 1, that covers the usual share of these rows."""
    mean, low, high = estimates.T
    widths = np.where(truth > mean, high - mean, mean - low)
    # A fit on constant targets has intervals of no width, which no factor can mend.
    counts = widths > 1e-3 * np.abs(truth - mean)
    reach = np.abs(truth - mean)[counts] / widths[counts]
    return float(1 / max(1, np.quantile(reach, USUAL_COVERAGE))) if counts.any() else 1.0


class Method:
    """Fits heads on the `frozen` features, or on the backbone's after the fine-tuning of `config`."""

    hides_labels = False
    """Whether labelled rows outside a fit may pass for unlabelled ones."""

    def __init__(
        self,
        backbone: Backbone,
        examples: Examples,
        targets: Targets,
        head: Any,
        config: AdaptConfig,
        device: torch.device,
        frozen: Features | None = None,
    ) -> None:
        self._backbone, self._examples, self._targets, self._head = backbone, examples, targets, head
        self._config, self._device, self._frozen, self._groups = config, device, frozen, examples.groups
        self._pool = examples.in_random_order(config.seed)
        self.fitted_backbone = backbone
        """It is the one of the last fit, which may have tuned it."""
        self.tunes_each = config.tuning.fine_tune != "none" and not config.tuning.base
        self.rate, self._calibration = sorted(rates := config.tuning.learning_rates)[len(rates) // 2], 1.0

    @cached_property
    def shared(self) -> Features:
        """These are the features of every fit, unless each is tuned."""
        if not self._config.tuning.base:
            return self._frozen or self._features_of(self._backbone, self._backbone.pool_items)
        self.fitted_backbone = self._on_base_classes()
        return self._features_of(self.fitted_backbone, self._backbone.pool_items)

    def _features_of(self, backbone: Backbone, pool_items: int) -> Features:
        # Nothing will ask for a tuned model's features again.
        featuriser = backbone.featuriser(self._examples.source, caches=backbone is self._backbone)
        return Features(featuriser, self._examples, self._pool[:pool_items], self._device)

    def choose_rate(self, rows: np.ndarray) -> None:
        """Choose the rate of fine-tuning on a held-out third of the rows.

        That also tells how to calibrate a head on the rows that were tuned on.
        """
        y, held = self._targets.values[rows], None
        for groups in (self._groups[rows], None) if self.tunes_each else ():
            held = next((each for each in folds(y, groups, 3) if self._can_hold_out(y, each)), None)
            if held is not None:
                break
        self._calibration, results = 1.0, []
        if held is None:
            return
        for rate in self._config.tuning.learning_rates:
            self.rate = rate
            features, fitted = self.fit(rows[~held], rows[held])
            x = features.plain(rows[held])
            if (is_of := self._targets.is_of) is not None:
                loss, calibration = -mean_precision(fitted.log_probabilities(x), is_of[rows[held]]), 1.0
            elif self._targets.classes is None:
                estimates = fitted.estimates(x)
                loss, calibration = (
                    np.abs(estimates[:, 0] - y[held]).mean(),
                    interval_calibration(estimates, y[held]),
                )
            else:
                logs, truth = fitted.log_probabilities(x), np.searchsorted(fitted.head.classes_, y[held])
                calibration = sharpness(logs, truth, 0.5)
                loss = -log_softmax(calibration * logs)[np.arange(len(truth)), truth].mean()
            results.append((loss, self.rate, calibration))
        _, self.rate, self._calibration = min(results)

    def fit(self, rows: np.ndarray, queries: np.ndarray) -> tuple[Features, Fitted]:
        """Fit a head on these rows. No row of the `queries`' groups refines it."""
        targets, config = self._targets, self._config
        y = (targets.values if targets.is_of is None else targets.is_of)[rows]
        if self.tunes_each:
            tuned = fine_tuned(
                self._backbone, self._examples, rows, y, config.tuning, self.rate, config.seed, self._device
            )
            self.fitted_backbone = tuned
            features = self._features_of(tuned, min(TUNED_POOL_ITEMS, tuned.pool_items))
        else:
            features = self.shared
        classifies, options = self._targets.classes is not None, {}
        normaliser = getattr(self._head, "normaliser", None) or features.normaliser
        if classifies:
            options["groups"] = self._groups[rows]
        if config.refine and len(others := self.unlabelled(rows, queries)):
            options["unlabelled"] = normaliser(features.plain(others), True)
        head = copy.copy(self._head).fit(normaliser(features.plain(rows), classifies), y, **options)
        self.last_features = features
        return features, Fitted(normaliser, head, self._calibration)

    def unlabelled(self, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Choose the rows that may refine a fit on `rows`, from outside the groups of the `queries`."""
        pool = (
            self._pool[: self._backbone.pool_items]
            if self.hides_labels
            else self._pool[self._pool >= len(self._targets.values)]
        )
        return pool[~np.isin(pool, rows) & ~np.isin(self._groups[pool], self._groups[queries])][
            :MOST_REFINING_ROWS
        ]

    def _can_hold_out(self, y: np.ndarray, held: np.ndarray) -> bool:
        return (~held).sum() >= 2 and (
            self._targets.classes is None
            or self._targets.is_of is not None
            or bool(np.isin(y[held], y[~held]).all())
        )

    def _on_base_classes(self) -> Backbone:
        config, tuning = self._config, self._config.tuning
        on_base = AdaptConfig(
            replace(config.source, data=tuning.base),
            config.label,
            tuning=replace(tuning, base=()),
            seed=config.seed,
        )
        examples = find_examples(self._backbone.model, on_base)
        targets = read_targets(
            examples.labels, f"{examples.name} of --base", "classes", config.source.reading.decimal
        )
        if shared := sorted(set(targets.classes or ()) & set(self._targets.classes or ())):
            raise InputError(f"--base must hold other classes, but it has {some(shared)} too. Remove those.")
        method = Method(self._backbone, examples, targets, RidgeClassifier(), on_base, self._device)
        rows = np.flatnonzero(~examples.is_test[: len(targets.values)])
        if len(tuning.learning_rates) > 1:
            method.choose_rate(
                np.sort(np.random.default_rng(0).permutation(rows)[: self._backbone.pool_items])
            )
        self.rate = method.rate
        return fine_tuned(
            self._backbone, examples, rows, targets.values[rows], tuning, self.rate, config.seed, self._device
        )


def frozen_methods(
    features: Mapping[str, Features],
    backbone: Backbone,
    examples: Examples,
    targets: Targets,
    head: Any,
    config: AdaptConfig,
    device: torch.device,
) -> dict[str, Method]:
    """Make a method for each row's features.

    A trained head knows only the model's, so the others get ridge.
    """
    frozen = replace(config, tuning=TuningConfig())
    usual = head if config.head in HEADS else make_head(HEADS[0], targets.classes is None, None)
    return {
        name: Method(backbone, examples, targets, head if name == "model" else usual, frozen, device, each)
        for name, each in features.items()
    }
