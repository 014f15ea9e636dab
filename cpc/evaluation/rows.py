"""The labelled rows that features are scored on, and their division into train, val and test."""

import copy
import hashlib
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from cpc.data.cache_files import cache_folder, cache_name
from cpc.data.listing import require_column
from cpc.data.splits import carve
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.featurisers import Featuriser
from cpc.evaluation.labels import Labelled, Labels, count_unlabelled, sample_frames
from cpc.evaluation.network_features import NetworkFeatures, together
from cpc.evaluation.sampling import Budget, thin
from cpc.evaluation.task import ProbeTask, by_split
from cpc.features.store import FeatureStore
from cpc.modalities.source import open_source
from cpc.runtime.world import ALONE, World
from encoders.errors import InputError
from encoders.kinds import SPLITS, Split
from encoders.messages import some
from encoders.models.base import Model

log = logging.getLogger(__name__)

# L-BFGS holds a few arrays of rows by features, and one of rows by classes.
MAX_NUMBERS_IN_MEMORY = 1 << 27
MOST_FOLDS = 50


class Round(NamedTuple):
    """Holds one fit and its test. A probe has one, or with --folds one for each fold."""

    name: str
    task: ProbeTask
    order: np.ndarray
    """It gives the place of each of the task's rows among all the rows."""


class ProbeRows:
    """Finds the rows of a probe and computes their features. With a `budget`, it samples a large set."""

    def __init__(
        self,
        model: Model,
        config: ProbeConfig,
        world: World = ALONE,
        budget: Budget | None = None,
        tests: bool = True,
    ) -> None:
        """Without `tests`, the test split is left out."""
        self.source, self.config, self.world = (
            open_source(model, config.source, not config.folds),
            config,
            world,
        )
        model.require_pool(config.pool)
        model.choose_layer(config.layer)
        labels = Labels(self.source, config.label, config.segments, separator=config.label_separator)
        self.sets = labels.sets
        self.pool = config.pool or ("none" if labels.in_time else None)
        """It is None where validation may choose."""
        if config.max_frames and (self.pool != "none" or not self.source.has_time):
            raise InputError(
                "--max-frames samples single frames: it is for sequences, and needs --pool none. "
                "To probe fewer items, list them in a manifest."
            )
        self._folds = config.folds and require_column(self.source.items, config.folds, "--folds")
        self.label, self.is_whole = labels.name, not labels.in_time and self.pool != "none"
        labelled = labels.rows(self.pool or "mean")
        self.unlabelled = count_unlabelled(
            labels.each_once(self.source.recordings), labelled, self.source.unit
        )
        self._divide(labelled, budget, config.max_frames)
        if not tests:
            self._set(self._parts | {"test": []})
        self.is_sample = self.count != sum(len(each.labels) for each in labelled)

    def sample(self, budget: Budget) -> "ProbeRows":
        """Give a fixed random sample of the rows of train and val."""
        sample = copy.copy(self)
        sample._divide(self.labelled, budget, None)
        sample._set(sample._parts | {"test": []})
        return sample

    def fill(self, featurisers: Mapping[str, Featuriser], device: torch.device) -> dict[str, FeatureStore]:
        """Compute the features of all rows. Only the main rank's stores are filled."""
        plain = {
            n: each for n, each in featurisers.items() if isinstance(each, NetworkFeatures) and each.is_plain
        }
        stores: dict[str, FeatureStore] = {}
        for name, each in featurisers.items():
            if name not in plain:
                found = (
                    (index, {name: rows}) for index, rows in each.rows(self.labelled, device, self.world)
                )
                stores |= self._stored({name: each}, found)
        if plain:
            stores |= self._stored(plain, together(plain, self.labelled, device, self.world))
        return stores

    def new_store(self, dim: int) -> FeatureStore:
        """Make room for features of this width, on disk if they are many."""
        is_large = self.count * dim > MAX_NUMBERS_IN_MEMORY
        folder = cache_folder(self.config.source.cache_dir) if is_large else None
        return FeatureStore(self.count * self.world.is_main, dim, folder)

    def digest(self) -> str:
        """Tell these rows, with their content, labels, splits and groups, from any others."""
        digest = hashlib.sha256(
            cache_name([], dict.fromkeys(e.recording.item.file for e in self.labelled)).encode()
        )
        for each in self.labelled:
            place = (self.source.spans(each.recording)[-1], each.recording.group, each.labels.tolist())
            digest.update(ascii(place).encode() + (b"" if self.is_whole else each.rows.tobytes()))
        for _, task, order in self.rounds:
            digest.update(ascii(task.sizes).encode() + order.tobytes())
        return digest.hexdigest()

    def _divide(self, labelled: list[Labelled], budget: Budget | None, max_frames: int | None) -> None:
        by_name: dict[str, list[Labelled]] = (
            self._by_fold(labelled) if self._folds else dict(zip(SPLITS, by_split(labelled), strict=True))
        )
        if budget is not None:
            # All folds together get what three splits would.
            budget = Budget(
                *(max(1, len(SPLITS) * limit // max(len(by_name), len(SPLITS))) for limit in budget)
            )
            by_name = {name: thin(self.source, part, budget) for name, part in by_name.items()}
            max_frames = max_frames or budget.rows
        if max_frames:
            by_name = {name: sample_frames(part, max_frames) for name, part in by_name.items()}
        self._set(by_name)

    def _set(self, parts: dict[str, list[Labelled]]) -> None:
        self._parts, self._is_settled = parts, False
        self.labelled = [each for part in parts.values() for each in part]
        self._edges = np.cumsum([0, *(len(each.labels) for each in self.labelled)])
        self.count = int(self._edges[-1])
        if self._folds:
            self.rounds = list(map(self._round_of, parts))
        else:
            self.rounds = [Round("test", ProbeTask.of(self.labelled, self.sets), np.arange(self.count))]

    def _by_fold(self, labelled: list[Labelled]) -> dict[str, list[Labelled]]:
        folds = defaultdict(list)
        for each in labelled:
            name = unicodedata.normalize("NFKC", each.recording.item.columns.get(self._folds or "", ""))
            folds[re.sub(r"(?<=\d)\.0+$", "", name)].append(each)  # As a spreadsheet may have saved it.
        if without := folds.pop("", None):
            names = some(each.recording.item.name for each in without)
            raise InputError(
                f"--folds {self._folds} is empty for {names}. Give every labelled item one fold."
            )
        words = [name for name in folds if not re.search(r"\d", name) or " " in name]
        if words and sum(name.isdigit() for name in folds) >= max(2, len(folds) - len(words)):
            raise InputError(
                f"--folds {self._folds} holds numbers, but also {some(words)}. Give those a numbered fold."
            )
        if not 2 <= len(folds) <= MOST_FOLDS:
            raise InputError(
                f"--folds needs 2 to {MOST_FOLDS} values, but {self._folds} has {len(folds):,}: "
                f"{some(folds)}."
            )
        return {name: folds[name] for name in sorted(folds, key=lambda name: (len(name), name))}

    def _round_of(self, test: str) -> Round:
        """The next fold validates. Of two folds, part of the other one does."""
        names = list(self._parts)
        splits: dict[str, Split] = (
            {names[(names.index(test) + 1) % len(names)]: "val"} if len(names) > 2 else {}
        )
        splits[test] = "test"
        recordings = [
            replace(each.recording, split=splits.get(name, "train"))
            for name in names
            for each in self._parts[name]
        ]
        recordings = recordings if len(names) > 2 else list(carve(recordings, ["val"]))
        places = sorted(range(len(recordings)), key=lambda index: SPLITS.index(recordings[index].split))
        parts = by_split([replace(self.labelled[index], recording=recordings[index]) for index in places])
        order = np.concatenate([np.arange(self._edges[index], self._edges[index + 1]) for index in places])
        return Round(test, ProbeTask.of([each for part in parts for each in part], self.sets), order)

    def _stored(
        self, featurisers: Mapping[str, Featuriser], found: Iterable[tuple[int, dict[str, np.ndarray]]]
    ) -> dict[str, FeatureStore]:
        stores = {name: self.new_store(each.dim) for name, each in featurisers.items()}
        for name, each in featurisers.items():
            stores[name].own_unit[:] = not each.has_one_unit
        # Images come in order, and only they can turn out to be bad.
        in_order, is_read, written = not self.source.has_time, np.zeros(len(self.labelled), bool), 0
        for index, features in found:
            for name, rows in features.items():
                stores[name].write(written if in_order else self._edges[index], torch.from_numpy(rows))
            is_read[index], written = True, written + len(self.labelled[index].labels)
        unread = [self.labelled[index] for index in self.world.on_main_rank(lambda: np.flatnonzero(~is_read))]
        if unread and self._is_settled:
            raise InputError(
                f"Cannot read {some(each.recording.item.name for each in unread)}. Mend or remove them."
            )
        if lost := set(map(id, unread)):
            self._set(
                {name: [each for each in part if id(each) not in lost] for name, part in self._parts.items()}
            )
        self._is_settled = True
        return stores
