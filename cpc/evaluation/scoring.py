"""Score each kind of features: choose its layer and pooling, fit a classifier, and keep the result."""

import json
import logging
import statistics
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import torch
from filelock import FileLock

from cpc.data.cache_files import cache_folder, cache_name
from cpc.evaluation.discriminant import Discriminant
from cpc.evaluation.featurisers import Featuriser, joined_facts
from cpc.evaluation.rows import MAX_NUMBERS_IN_MEMORY, ProbeRows, Round
from cpc.evaluation.sampling import Budget
from cpc.evaluation.set_ridge import SetRidge
from cpc.evaluation.solvers import Marks, Solver, fit_and_score, fit_and_score_sets
from cpc.features.store import CHUNK_NUMBERS, FeatureStore
from cpc.modalities.source import Variant
from encoders.models.storage import write_tensors

log = logging.getLogger(__name__)

# It is raised whenever a change to features or solvers would change a saved score.
VERSION = 1
# Variants are compared on at most so many rows of train, and as many of val.
COMPARED_ROWS = 10_000
# Beyond this, not every variant is computed for every row. A sample chooses one first.
MOST_NUMBERS_OF_VARIANTS = 1 << 28


class Score(NamedTuple):
    """Holds the result of one kind of features. The lists have an entry for each round."""

    marks: list[Any]
    """`Marks`, or for items with several labels their scores (rows, classes)."""
    variants: list[Variant]
    fits: list[dict[str, Any]]
    facts: dict[str, Any]
    """See `Featuriser.facts`. They are of the variant that was chosen most often."""


class _Part(NamedTuple):
    store: FeatureStore
    columns: list[np.ndarray]


class Scorer:
    """Gathers `scores` by name, on every rank. Those that do not depend on the model are saved on disk."""

    def __init__(self, rows: ProbeRows, solver: Solver, device: torch.device) -> None:
        self._rows, self._solver, self._device, self._world = rows, solver, device, rows.world
        self.scores: dict[str, Score] = {}
        self._held: dict[str, _Part] = {}
        self._digest = None if rows.config.source.cache == "off" or rows.sets else rows.digest()

    def score(self, featurisers: Mapping[str, Featuriser], held: Collection[str] = ()) -> None:
        """Score these together, so that they can share one reading.

        The features of `held` are kept for `join`.
        """
        files = {name: None if name == "model" else self._file(each) for name, each in featurisers.items()}
        saved = {name: self._world.on_main_rank(partial(_read, file)) for name, file in files.items()}
        wanted = {name: each for name, each in featurisers.items() if saved[name] is None or name in held}
        for name, each in wanted.items():
            known = saved[name]
            if len(self._rows.rounds) == 1 and len(each.columns) > 1:
                if known is not None:
                    each.narrow(known.variants[0])
                elif self._rows.count * each.dim > MOST_NUMBERS_OF_VARIANTS:
                    each.narrow(self._chosen_on_a_sample(each))
        if wanted:
            log.info("Probing the features of %s.", ", ".join(wanted))
        stores = self._rows.fill(wanted, self._device)
        for name, each in featurisers.items():
            score = saved[name] or self._world.on_main_rank(
                partial(self._fitted, each, stores[name], files[name])
            )
            self.scores[name] = score
            if name in held:
                self._held[name] = _Part(stores[name], [each.columns[variant] for variant in score.variants])

    def join(self, name: str, first: str, second: str) -> None:
        """Score the chosen variants of two held kinds side by side, and let go of the second."""
        log.info("Probing the features of %s.", name)
        parts = [self._held[first], self._held.pop(second)]
        marks, fits = self._world.on_main_rank(partial(self._fit_each_round, parts))
        self.scores[name] = Score(
            marks, [], fits, joined_facts(self.scores[first].facts, self.scores[second].facts)
        )

    def _fitted(self, featuriser: Featuriser, store: FeatureStore, file: Path | None) -> Score:
        variants = [_best_variant(store, featuriser.columns, each) for each in self._rows.rounds]
        marks, fits = self._fit_each_round([_Part(store, [featuriser.columns[each] for each in variants])])
        score = Score(marks, variants, fits, featuriser.facts(statistics.mode(variants)))
        if file is not None:
            _write(file, score)
        return score

    def _fit_each_round(self, parts: Sequence[_Part]) -> tuple[list[Any], list[dict[str, Any]]]:
        rounds = self._rows.rounds
        found = [
            fit_and_score_sets(self._gathered(parts, number), each.task, len(rounds) > 1)
            if self._rows.sets
            else fit_and_score(
                self._gathered(parts, number), each.task, self._solver, self._device, len(rounds) > 1
            )
            for number, each in enumerate(rounds)
        ]
        return [marks for marks, _ in found], [fit for _, fit in found]

    def _gathered(self, parts: Sequence[_Part], number: int) -> FeatureStore:
        """The parts' columns side by side, with the rows in the order of one round."""
        order, chosen = (
            self._rows.rounds[number].order,
            [(each.store, each.columns[number]) for each in parts],
        )
        if len(parts) == len(self._rows.rounds) == 1 and np.array_equal(
            chosen[0][1], np.arange(chosen[0][0].dim)
        ):
            return chosen[0][0]
        gathered = self._rows.new_store(sum(len(columns) for _, columns in chosen))
        gathered.own_unit = torch.cat([store.own_unit[columns] for store, columns in chosen])
        size = max(1, CHUNK_NUMBERS // max(store.dim for store, _ in chosen))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            gathered.write(start, torch.cat([store.take(rows)[:, columns] for store, columns in chosen], 1))
        return gathered

    def _chosen_on_a_sample(self, featuriser: Featuriser) -> Variant:
        count = min(COMPARED_ROWS, MAX_NUMBERS_IN_MEMORY // (2 * featuriser.dim))
        sample = self._rows.sample(Budget(count, sys.maxsize if featuriser.is_whole else 2 * count, count))
        store = sample.fill({"": featuriser}, self._device)[""]
        return self._world.on_main_rank(lambda: _best_variant(store, featuriser.columns, sample.rounds[0]))

    def _file(self, featuriser: Featuriser) -> Path | None:
        if self._digest is None or (identity := featuriser.identity()) is None:
            return None
        name = cache_name([VERSION, self._digest, identity, featuriser.variants, self._solver], [])
        return cache_folder(self._rows.config.source.cache_dir) / "scores" / f"{name}.safetensors"


def _best_variant(store: FeatureStore, columns: Mapping[Variant, np.ndarray], turn: Round) -> Variant:
    """The one whose discriminant analysis is most accurate on val. A tie goes to the earlier one."""
    if len(columns) == 1:
        return next(iter(columns))
    most, rng = min(COMPARED_ROWS, MAX_NUMBERS_IN_MEMORY // store.dim), np.random.default_rng(0)
    train, val = (np.sort(rng.permutation(np.array(rows))[:most]) for rows in turn.task.ranges[:2])
    train_x, val_x = (store.take(turn.order[rows]) for rows in (train, val))
    # The sample may lack a class, so the classes are numbered again. -1 is never guessed.
    classes, train_y = turn.task.labels[train].unique(return_inverse=True)
    numbers = torch.full((len(turn.task.names),), -1).index_put((classes,), torch.arange(len(classes)))
    val_y = numbers[turn.task.labels[val]]

    def accuracy(variant: Variant) -> float:
        own = torch.from_numpy(columns[variant])
        if (is_of := turn.task.is_of) is not None:
            ridge = SetRidge(lambda: iter([train_x[:, own]]), is_of[train], store.own_unit[own])
            return ridge.fit_with_validation(lambda: iter([val_x[:, own]]), is_of[val])[1]
        analysis = Discriminant(train_x.index_select(1, own), train_y, store.own_unit[own])
        return analysis.fit_with_validation(val_x.index_select(1, own), val_y)[1]

    return max(columns, key=accuracy)


def _write(file: Path, score: Score) -> None:
    file.parent.mkdir(exist_ok=True)
    tensors = {
        str(number): torch.from_numpy(np.stack(marks).astype(np.int32))
        for number, marks in enumerate(score.marks)
    }
    with FileLock(file.with_suffix(".lock")):
        write_tensors(file, tensors, {"score": json.dumps(score[1:])})


def _read(file: Path | None) -> Score | None:
    with suppress(OSError, KeyError, ValueError, safetensors.SafetensorError):
        if file is not None:
            with safetensors.safe_open(file, "np") as saved:
                variants, fits, facts = json.loads(saved.metadata()["score"])
                rounds = [saved.get_tensor(str(number)) for number in range(len(fits))]
            marks = [Marks(guess.astype(np.int64), top1 > 0, top5 > 0) for guess, top1, top5 in rounds]
            return Score(marks, [Variant(*each) for each in variants], fits, facts)
    return None
