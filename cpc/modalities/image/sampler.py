"""Batches drawn from a set of images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cpc.data.device_jpeg import Jpeg, read_jpeg
from cpc.data.sampler import Cutter, HostBatch, Sampler, left_to_device
from cpc.data.shards.pools import pooled
from cpc.modalities.image.corpus import ImageCorpus
from cpc.modalities.image.readers import (
    ImageCache,
    pixel_type,
)
from cpc.runtime.console import FROM_ANY_RANK
from encoders.errors import InputError


def image_sampler(corpus: ImageCorpus, patches: int, seed: int, batch_size: int) -> Sampler:
    """Make the sampler of one split."""

    def subset(numbers: np.ndarray | None) -> ImageSampler:
        chosen = corpus.recordings if numbers is None else corpus.recordings.picked(numbers)
        return ImageSampler(replace(corpus, recordings=chosen), patches)

    is_cached = isinstance(corpus.reader, ImageCache)
    return subset(None) if is_cached else pooled(corpus.recordings, subset, seed, batch_size)


class ImageSampler:
    """Batches of squares. `first_ids` leaves room for `patches` ids per image."""

    reads_own_rows = True

    def __init__(self, corpus: ImageCorpus, patches: int) -> None:
        self._corpus, self._patches = corpus, patches
        _, firsts, groups = np.unique(corpus.recordings.groups, return_index=True, return_inverse=True)
        # Groups are numbered as they first occur.
        self._sources, self._groups = corpus.recordings.sources, firsts.argsort().argsort()[groups]
        self._order = np.argsort(self._groups, kind="stable")
        self._group_edges = np.concatenate([[0], np.bincount(self._groups).cumsum()])

    @property
    def problems(self) -> dict[int, str]:
        """These are the faults that reading has met so far."""
        return self._corpus.reader.problems

    def add_problems(self, problems: dict[int, str]) -> None:
        self.problems.update(problems)
        self._corpus.report_problems(FROM_ANY_RANK)

    @property
    def epoch(self) -> float:
        return len(self._sources)

    def pieces(self) -> list[np.ndarray]:
        """Give what a device must hold to cut the squares itself, or nothing where it cannot."""
        return self._corpus.reader.packed[0] if isinstance(self._corpus.reader, ImageCache) else []

    def draw(
        self,
        rng: np.random.Generator,
        size: int,
        per_group: int = 1,
        rows: Sequence[int] | None = None,
        cutter: Cutter = "host",
    ) -> HostBatch:
        """Draw images in runs of `per_group` that share a group, each cut anywhere along its length."""
        count, runs = len(self._groups), -(-size // per_group)
        chosen = rng.choice(count, runs, replace=runs > count)
        if per_group > 1:
            groups = self._groups[chosen].repeat(per_group)[:size]
            chosen = self._order[rng.integers(self._group_edges[groups], self._group_edges[groups + 1])]
        return self._cut(chosen, rng.random(size), range(size) if rows is None else rows, cutter)

    def spread(self, rng: np.random.Generator, size: int) -> HostBatch:
        """Draw the middles of up to `size` different images."""
        chosen = rng.choice(len(self._groups), min(size, len(self._groups)), replace=False)
        return self._cut(chosen, np.full(len(chosen), 0.5), range(len(chosen)), "host")

    def _cut(self, chosen: np.ndarray, shares: np.ndarray, rows: Sequence[int], cutter: Cutter) -> HostBatch:
        sources, side, places = self._sources[chosen], self._corpus.reader.side, None
        jpegs = self._read_jpegs(sources, shares, rows) if cutter == "jpeg" else {}
        shape = (len(chosen), side, side, (spec := self._corpus.reader.spec).bands)
        if cutter == "device":
            x, places = left_to_device(shape, starts=self._lines(sources, shares))
        else:
            x, rows = np.zeros(shape, pixel_type(spec)), [r for r in rows if r not in jpegs]
            images = self._corpus.read([self._corpus.recordings[chosen[row]] for row in rows])
            for row, image in zip(rows, images, strict=True):
                image = self._stand_in(chosen[row]) if image is None else image
                top, left = (int(shares[row] * (length - side + 1)) for length in image.shape[:2])
                x[row] = image[top : top + side, left : left + side]
        groups = self._groups[chosen]
        return HostBatch(x, np.ones_like(sources), sources, groups, sources * self._patches, places, jpegs)

    def _lines(self, sources: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """(batch, side): where each line of each square starts in the cache."""
        cache = self._corpus.reader
        assert isinstance(cache, ImageCache)
        sizes = cache.shapes[sources]
        top, left = (shares[:, None] * (sizes - cache.side + 1)).astype(int).T[..., None]
        pixels = (top + np.arange(cache.side)) * sizes[:, 1:] + left
        return cache.packed[1][sources, None] + cache.spec.bands * pixels

    def _read_jpegs(self, sources: np.ndarray, shares: np.ndarray, rows: Sequence[int]) -> dict[int, Jpeg]:
        reader = self._corpus.reader
        if isinstance(reader, ImageCache) or reader.opener.dataset is not None or reader.spec.is_measured:
            return {}
        files = {row: item.file for row in rows if (item := reader.opener.items[sources[row]]).array is None}
        return {
            row: jpeg for row, file in files.items() if (jpeg := read_jpeg(file, reader.side, shares[row]))
        }

    def _stand_in(self, bad: int) -> np.ndarray:
        """The next good image, so that a batch does not depend on which bad ones have been met."""
        recordings = self._corpus.recordings
        for index in range(bad + 1, bad + len(recordings)):
            if (image := self._corpus.read([recordings[index % len(recordings)]])[0]) is not None:
                return image
        raise InputError(f"No image of the {recordings[0].split} split can be read. Mend them.")
