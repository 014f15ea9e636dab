"""From labelled rows to a fitted head, with or without fine-tuning."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from cpc.adaptation.backbone import Backbone, in_todays_names
from cpc.adaptation.config import HEADS, AdaptConfig, TuningConfig
from cpc.adaptation.examples import Examples, find_examples
from cpc.adaptation.features import Features
from cpc.adaptation.fitted import Fitted, interval_calibration
from cpc.adaptation.targets import Targets, read_targets
from cpc.adaptation.tuning import fine_tuned
from cpc.evaluation.precision import mean_precision
from cpc.heads import BayesianRidge, GaussianBayes, Logistic, Prototypes, RidgeClassifier
from cpc.heads.calibration import folds, log_softmax, sharpness
from cpc.heads.label_sets import LabelSetRidge
from cpc.incontext.estimators import open_head
from encoders.errors import InputError
from encoders.messages import some

CLASSIFIERS = dict(zip(HEADS, (RidgeClassifier, Prototypes, Logistic, GaussianBayes), strict=True))
MOST_REFINING_ROWS, TUNED_POOL_ITEMS = 200, 200
# Sliding windows teach a detector too, up to so many for each example.
SLIDING_ROWS_AN_EXAMPLE, MOST_SLIDING_ROWS = 4, 2000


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
        """Fit a head on these rows. No other row of the `queries`' groups has a part in it."""
        config, (rows, y) = self._config, self.taught(rows, queries)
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
        # Background is most of the data, so it lies about the mean, where a direction is only noise.
        to_unit_length = classifies and not (config.background and config.head in HEADS)
        if classifies:
            options["groups"] = self._groups[rows]
        if config.refine and len(others := self.unlabelled(rows, queries)):
            options["unlabelled"] = normaliser(features.plain(others), to_unit_length)
        head = copy.copy(self._head).fit(normaliser(features.plain(rows), to_unit_length), y, **options)
        self.last_features = features
        return features, Fitted(normaliser, head, self._calibration, to_unit_length)

    def taught(self, rows: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows that a fit learns from, with their targets.

        A detector also learns from windows that hold a mark off centre, or only a part of one.
        """
        targets, trials = self._targets, self._examples.trials
        y = (targets.values if targets.is_of is None else targets.is_of)[rows]
        if not trials or targets.classes is None:
            return rows, y
        own, labels = self._examples.trial_rows, np.concatenate([trial.labels for trial in trials])
        numbers = pd.Index(targets.classes).get_indexer(pd.Index(labels))
        usable = np.flatnonzero(np.isin(numbers, y) & ~np.isin(self._groups[own], self._groups[queries]))
        count = min(SLIDING_ROWS_AN_EXAMPLE * len(rows), MOST_SLIDING_ROWS)
        usable = np.random.default_rng(self._config.seed).permutation(usable)
        is_easy = ~np.concatenate([trial.touches_mark for trial in trials])[usable]
        chosen = usable[np.argsort(is_easy, kind="stable")[:count]]
        return np.concatenate([rows, own[chosen]]), np.concatenate([y, numbers[chosen]])

    def of_known_classes(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Give the queries, and their sliding windows, whose class is among the rows' and no background.

        Between segments, a window that holds two classes is ordinary too.
        """
        if self._examples.are_segments and (trials := self._examples.trials):
            own = self._examples.trial_rows[np.concatenate([trial.touches_mark for trial in trials])]
            return own[np.isin(self._groups[own], self._groups[queries])]
        (queries, y), names = self.taught(queries, rows), np.array(self._targets.classes, object)
        return queries[np.isin(y, self._targets.values[rows]) & (names[y] != self._config.background)]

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
            tuning=replace(tuning, base=(), loss=tuning.loss or "prototypical"),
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
            self._backbone,
            examples,
            rows,
            targets.values[rows],
            on_base.tuning,
            self.rate,
            config.seed,
            self._device,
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
