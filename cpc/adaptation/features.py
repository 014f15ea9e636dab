"""The examples' vectors for every row of a comparison, computed when they are first needed."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from cpc.adaptation.backbone import POOL_ITEMS, Backbone
from cpc.adaptation.config import AdaptConfig
from cpc.adaptation.examples import Examples, unreadable
from cpc.evaluation.classic_features import ClassicFeatures
from cpc.evaluation.featurisers import Featuriser, joined_facts, vectors
from cpc.evaluation.network_features import NetworkFeatures
from cpc.evaluation.other_models import OWN_ROWS, open_models
from cpc.evaluation.wording import JOINED, ONE_SIGNAL
from cpc.heads.normaliser import Normaliser
from cpc.modalities.source import Source, Variant
from encoders.models.build import ModelOrRun

ROWS_AT_ONCE = 2048


class Features:
    """Computes and keeps the examples' vectors. The rows `pool` give the mean and scale."""

    def __init__(
        self, featuriser: Featuriser, examples: Examples, pool: np.ndarray, device: torch.device
    ) -> None:
        self.featuriser, self._examples, self._pool, self._device = featuriser, examples, pool, device
        self._known: dict[int, np.ndarray] = {}

    def plain(self, rows: np.ndarray) -> np.ndarray:
        """Give the vectors (rows, dim) of these rows, before they are normalised."""
        wanted, recordings = rows.tolist(), self._examples.recordings
        if missing := sorted(set(wanted) - self._known.keys()):
            found = vectors(self.featuriser, [recordings[row] for row in missing], self._device)
            self._known |= {missing[index]: vector for index, vector in found.items()}
            if unread := [recordings[row].item.name for row in missing if row not in self._known]:
                raise unreadable(unread)
        return np.stack([self._known[row] for row in wanted])

    def in_parts(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Do the work of `plain` for rows that are too many to hold twice."""
        return (self.plain(rows[first : first + ROWS_AT_ONCE]) for first in range(0, len(rows), ROWS_AT_ONCE))

    @cached_property
    def normaliser(self) -> Normaliser:
        """This centres and scales vectors by those of the pool."""
        return Normaliser.of(self.plain(self._pool), self.featuriser.has_one_unit)

    def facts(self) -> dict[str, Any]:
        """Give their size, speed and look-ahead."""
        return self.featuriser.facts(self.featuriser.variants[0])


class JoinedFeatures(Features):
    """Sets two kinds of features side by side. Each counts as much as the other, whatever its width."""

    def __init__(self, first: Features, second: Features) -> None:
        self.parts = first, second

    def plain(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([part.plain(rows) for part in self.parts])

    @cached_property
    def normaliser(self) -> Normaliser:
        mean, scale = map(np.concatenate, zip(*(part.normaliser for part in self.parts), strict=True))
        return Normaliser(mean, scale * 2**0.5)

    def facts(self) -> dict[str, Any]:
        return joined_facts(*(part.facts() for part in self.parts))


class OneSignal(Features):
    """Takes the raw input of one signal. The others are scaled to nothing, so a predictor needs no more."""

    def __init__(self, whole: Features, is_own: np.ndarray) -> None:
        self._whole, self._is_own = whole, is_own

    def plain(self, rows: np.ndarray) -> np.ndarray:
        return self._whole.plain(rows)

    @cached_property
    def normaliser(self) -> Normaliser:
        mean, scale = self._whole.normaliser
        return Normaliser(mean, np.where(self._is_own, scale * self._is_own.mean() ** 0.5, np.inf))

    def facts(self) -> dict[str, Any]:
        return self._whole.facts() | {"features": int(self._is_own.sum())}


def single_signals(whole: Features, names: Sequence[str]) -> dict[str, Features]:
    """Give the raw input of each signal alone, where the features of the signals take turns."""
    owners = np.arange(whole.featuriser.dim) % len(names)
    return {ONE_SIGNAL + name: OneSignal(whole, owners == number) for number, name in enumerate(names)}


def raw_input(source: Source, pool: str) -> NetworkFeatures:
    """Make the featuriser of the control that has no network."""
    return NetworkFeatures(source, None, [Variant(None, pool)], True)


def frozen_features(
    backbones: Mapping[str, Backbone],
    examples: Examples,
    seed: int,
    device: torch.device,
    joined: Sequence[str] = (),
) -> dict[str, Features]:
    """Give the features of the named backbones, the raw input and the classic ones.

    The model's are also joined with those of each other model, and with the rows that `joined` names.
    """
    source, own, pool = examples.source, backbones["model"], examples.in_random_order(seed)
    found = {
        name: Features(
            each.featuriser(source, name != "untrained"), examples, pool[: each.pool_items], device
        )
        for name, each in backbones.items()
    }
    classic = ClassicFeatures(source, None, training=[examples.recordings[row] for row in pool])
    plain = {"input": raw_input(source, own.pool), "classic": classic}
    found |= {name: Features(each, examples, pool[:POOL_ITEMS], device) for name, each in plain.items()}
    rows = {name: found.pop(name) for name in OWN_ROWS if name in found}
    rows |= {JOINED + name: JoinedFeatures(rows["model"], rows[name]) for name in joined}
    for name, other in found.items():
        rows |= {name: other, JOINED + name: JoinedFeatures(rows["model"], other)}
    return rows


def open_backbones(
    run: ModelOrRun, config: AdaptConfig, against: Sequence[ModelOrRun]
) -> dict[str, Backbone]:
    """Open the model, its untrained twin and the models of --against, by the names of their rows."""
    model, others = open_models(run, [*config.against, *against], config.image_size)
    own = Backbone(model, config.layer, config.pool)
    return {"model": own, "untrained": own.untrained()} | {
        name: Backbone(*each) for name, each in others.items()
    }
