"""The features of a network's layers, or the raw input that it would read."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.cache_files import cache_name
from cpc.data.recordings import Recording
from cpc.evaluation.featurisers import Featuriser, Rows, pooled_rows
from cpc.evaluation.labels import Labelled
from cpc.features.extraction import extract
from cpc.features.finite import require_finite
from cpc.features.item_cache import MAX_AUTO_CACHE_BYTES, ItemCache
from cpc.modalities.sequence_source import along_time
from cpc.modalities.source import Source, Variant
from cpc.runtime.world import ALONE, World
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.pooling import POOLS_OVER_TIME, pool_pieces, pool_portably, statistics_of
from encoders.models.storage import fingerprint
from encoders.networks.custom import BUILT_IN


class NetworkFeatures(Featuriser):
    """Takes the features of `model`, or with None the raw input.

    `own` is the model's own source, if it reads the data in another way. With `caches`, a pretrained model's
    features are kept on disk.
    """

    def __init__(
        self,
        source: Source,
        model: Model | None,
        variants: Sequence[Variant],
        is_whole: bool,
        own: Source | None = None,
        caches: bool = True,
    ) -> None:
        super().__init__(source, is_whole)
        self.model, self.own = model, own or source
        self._caches = (
            caches and model is not None and model.name is not None and source.config.cache != "off"
        )
        self._cache: ItemCache | None = None
        self._take(variants)

    @property
    def is_plain(self) -> bool:
        """This is true if it can share one reading of the data with others."""
        return self.own is self.source and not self._caches

    def identity(self) -> list[object] | None:
        if self.model is None:
            return ["input", *self.source.input_identity()]
        # A user's code may have changed, whatever its weights are.
        return (
            None
            if self.model.custom != BUILT_IN
            else [self._fingerprint, repr(self.model.spec), *self.own.input_identity()]
        )

    def narrow(self, variant: Variant) -> None:
        self._take([variant])

    def facts(self, variant: Variant) -> dict[str, Any]:
        facts = super().facts(variant)
        if self._cache is not None:
            facts["speed"] = self._cache.speed(facts["speed"])
        if self.model is None or variant.layer is None:
            return facts
        weights = sum(each.numel() for each in self.model.network(variant.layer).parameters())
        return facts | {
            "weights": weights,
            "look_ahead": self._in_seconds(self.model.look_ahead(variant.layer), self.model),
        }

    def rows(self, labelled: Sequence[Labelled], device: torch.device, world: World = ALONE) -> Rows:
        size = 4 * self._computed_dim * sum(len(each.labels) for each in labelled)
        if not self._caches or (size > MAX_AUTO_CACHE_BYTES and self.source.config.cache != "on"):
            for index, found in together({"": self}, labelled, device, world):
                yield index, found[""]
            return
        cache = self._cache = ItemCache(
            self.source.config.cache_dir, [self.identity(), list(self._pass.columns)]
        )
        keys = [self._key(each) for each in labelled]
        missing = world.on_main_rank(lambda: [index for index, key in enumerate(keys) if not cache.has(key)])
        unread = set(missing)
        for number, found in _computed({"": self}, [labelled[index] for index in missing], device, world):
            cache.write(keys[missing[number]], found[""])
            unread.remove(missing[number])
        for index, key in enumerate(keys if world.is_main else ()):
            if index not in unread:
                yield index, self._wanted(cache.read(key))

    def vector_of(
        self, content: np.ndarray, given: Any, sample_rate: float | None, **reading: Any
    ) -> np.ndarray:
        own = content if self.own is self.source else self.own.take(given, sample_rate, **reading)
        return self._of_contents([own])[0]

    def vectors_of(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        if self.own is not self.source:
            windows = [along_time(self.own, "A stream").resampled(x, self.source.model) for x in windows]
        return self._of_contents(windows)

    def portable(self, x: Tensor) -> Tensor:
        layer, pool = self.variants[0]
        if self.model is None:
            frames = self.source.portable_input(x)
            return pool_portably(frames, statistics_of(pool))
        return self.model.portable_pooled(x, str(layer), pool)

    def _of_contents(self, contents: Sequence[np.ndarray]) -> np.ndarray:
        frames = self._pass.extractor.compute(*self.own.collate(contents))
        pooled = torch.stack([pool_pieces([each], self._pass.pool) for each in frames])
        return self._wanted(require_finite(pooled).numpy())

    @cached_property
    def _fingerprint(self) -> str:
        assert self.model is not None
        return fingerprint(self.model)

    @property
    def _computed_dim(self) -> int:
        return self._pass.extractor.dim * len(statistics_of(self._pass.pool))

    def _take(self, variants: Sequence[Variant]) -> None:
        self._pass = self.own.variants_of(self.model, variants)
        if self._caches and self.is_whole and self.model is not None:
            # One pass gives every layer, so all are kept for whichever command comes next.
            every = self.own.variants_of(self.model, choices(self.model, None, None))
            size = 4 * len(POOLS_OVER_TIME) * every.extractor.dim * len(self.source.recordings)
            if set(variants) <= set(every.columns) and size <= MAX_AUTO_CACHE_BYTES:
                self._pass = every
        wanted = {
            variant: self._pass.columns[variant] for variant in variants if variant in self._pass.columns
        }
        self._kept = np.unique(np.concatenate(list(wanted.values())))
        self.columns = {variant: self._kept.searchsorted(columns) for variant, columns in wanted.items()}
        self.variants = list(wanted)

    def _wanted(self, rows: np.ndarray) -> np.ndarray:
        return rows if len(self._kept) == rows.shape[1] else rows[:, self._kept]

    def _counterpart(self, recording: Recording) -> Recording:
        return recording if self.own is self.source else self.own.counterpart(self.source, recording)

    def _key(self, each: Labelled) -> str:
        own = self._counterpart(each.recording)
        frames = (
            []
            if self.is_whole
            else [repr(self.source.model.geometry), hashlib.sha256(each.rows.tobytes()).hexdigest()]
        )
        return cache_name([self.own.spans(own)[-1], *frames], [own.item.file])

    def _reduced(self, each: Labelled, frames: Tensor) -> np.ndarray:
        self._amount += self.source.amount(each.recording)
        if self.own is not self.source and not self.is_whole:
            frames = frames[
                self.own.nearest_frames(self._counterpart(each.recording), self.source, each.recording)
            ]
        return pooled_rows(frames, each, self._pass.pool, self.is_whole)


def choices(model: Model, layer: Layer | None, pool: str | None) -> list[Variant]:
    """List the layers and poolings that are left open, with the default first.

    Very wide ones are left out.
    """
    model.require_pool(pool)
    first = model.choose_layer(layer)
    found = []
    for name in dict.fromkeys([first, *(model.layers if layer is None else ())]):
        # A pretrained model has so many layers that their quarters would take too much room.
        pools = [each for each in model.pools if each != "none" and not (each == "2x2" and model.name)]
        pools = [each for each in pools if model.pooled_width(name, each) <= model.max_default_features]
        found += [
            Variant(name, each)
            for each in dict.fromkeys([pool] if pool else [model.default_pool(name), *pools])
        ]
    return found


def together(
    featurisers: Mapping[str, NetworkFeatures],
    labelled: Sequence[Labelled],
    device: torch.device,
    world: World,
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Compute the rows of several featurisers that read the data alike, from one reading of it."""
    for index, found in _computed(featurisers, labelled, device, world):
        yield index, {name: featurisers[name]._wanted(rows) for name, rows in found.items()}


def _computed(
    featurisers: Mapping[str, NetworkFeatures],
    labelled: Sequence[Labelled],
    device: torch.device,
    world: World,
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    extractors, first = {}, next(iter(featurisers.values()))
    for name, each in featurisers.items():
        if each.model is not None:
            each.model.to(device)
        extractors[name] = each._pass.extractor._replace(
            compute=partial(each._timed, each._pass.extractor.compute)
        )
    recordings = [first._counterpart(each.recording) for each in labelled]
    return extract(
        first.own,
        recordings,
        extractors,
        lambda name, index, x: featurisers[name]._reduced(labelled[index], x),
        device,
        world,
    )
