"""A set of images with its splits."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cpc.data.carving import Roots
from cpc.data.compact import ints
from cpc.data.config import DataConfig
from cpc.data.corpus import dataset_length
from cpc.data.items import Item
from cpc.data.listing import FileTypes, list_items, require_column
from cpc.data.problems import require_mostly_good
from cpc.data.recordings import Recording, Recordings
from cpc.data.seen import Seen, Span
from cpc.data.splits import complete_splits
from cpc.modalities.image.arrays import array_items
from cpc.modalities.image.readers import (
    ImageCache,
    ImageDecoder,
    ImageOpener,
    cache_bytes,
    is_blank,
)
from cpc.runtime.console import FROM_ANY_RANK
from encoders.kinds import Split
from encoders.messages import counted, some
from encoders.spec import ImageSpec

log = logging.getLogger(__name__)

MAX_AUTO_CACHE_BYTES = 4 << 30
SURVEYED_IMAGES = 200
# A few blank tiles or slices are usual.
MUCH_BLANK = 0.05
_DESCRIPTION = "images (JPEG, PNG, WebP, TIFF and the like, or .npy and .npz arrays)"
IMAGE_FILES = FileTypes(
    "image", "an image", _DESCRIPTION, has_time=False, in_shards=True, unpack_arrays=array_items
)


@dataclass(frozen=True)
class ImageCorpus:
    """Holds the usable images, and their reader."""

    recordings: Recordings
    """An image is a recording of length 1, so that splits and groups work as they do for audio."""
    reader: ImageCache | ImageDecoder
    total: int
    root: str
    """The folder that holds all the images."""
    is_all_blank: bool = False
    """Without a cache, this is judged on a sample."""
    _reported: set[int] = field(default_factory=set)

    def only(self, split: Split) -> "ImageCorpus":
        """Keep the images of one split."""
        return replace(self, recordings=self.recordings.picked(self.recordings.is_in(split)))

    def seen(self) -> Seen:
        """List all images with their signs."""
        items = self.recordings.items
        return Seen(items, lambda: map(self.spans, items, ints(self.recordings.sources)))

    def read(self, recordings: Sequence[Recording]) -> list[np.ndarray | None]:
        """Read each image as (height, width, bands).

        Without a cache, a bad image shows only now, as None.
        """
        images = self.reader.read([recording.source for recording in recordings])
        if any(image is None for image in images):
            self.report_problems(FROM_ANY_RANK)
        return images

    def report_problems(self, extra: dict[str, bool] | None = None) -> None:
        """Warn of the bad images that are new, and refuse the data if there are too many."""
        problems = dict(sorted(self.reader.problems.copy().items()))
        require_mostly_good(list(problems.values()), self.total, "image")
        if new := [text for index, text in problems.items() if index not in self._reported]:
            log.warning("Skipped %s:\n  %s", counted(len(new), "image"), "\n  ".join(new), extra=extra)
            self._reported.update(problems)

    def spans(self, item: Item, source: int) -> Iterator[Span]:
        """Give the signs of an image: its pixels, or uncached its place in the set; and its path's end."""
        if isinstance(self.reader, ImageCache):
            surest = self.reader.entries["digest"][source].decode()
        else:
            surest = _digest(self.total, item.name.removeprefix(self.root))
        yield Span(surest, 0, 1)
        parts = os.fspath(item.file).rsplit(os.sep, 4)
        yield Span(
            _digest(tuple(parts[-3:]) if len(parts) > 4 else item.path.parts[-3:], item.array, item.row), 0, 1
        )


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def open_images(config: DataConfig, dataset: Any = None) -> ImageOpener:
    """List the images of --data, or of a Dataset."""
    if dataset is None:
        return ImageOpener(list_items(config, IMAGE_FILES))
    return ImageOpener([Item(Path(f"item {index}")) for index in range(dataset_length(dataset))], dataset)


def image_corpus(
    opener: ImageOpener,
    config: DataConfig,
    spec: ImageSpec,
    completes_splits: bool = True,
    roots: Roots | None = None,
) -> ImageCorpus:
    """Cache the images as this model reads them, and draw their splits.

    Without a cache, a sample is tried first if the splits are drawn, because a long job follows.
    """
    items = opener.items
    group = config.group and require_column(items, config.group, "--group")
    decoder = ImageDecoder(opener, spec.short_side, spec)
    reader: ImageCache | ImageDecoder = decoder
    is_small = cache_bytes(len(items), spec) <= MAX_AUTO_CACHE_BYTES
    # A Dataset may draw its items at random, so it is never cached.
    if opener.dataset is None and (config.cache == "on" or (config.cache == "auto" and is_small)):
        reader = ImageCache(decoder, config.cache_dir)
        blank, seen = np.flatnonzero(reader.entries["is_blank"]).tolist(), len(items)
    else:
        surveyed = opener.surveyed(SURVEYED_IMAGES) if completes_splits else []
        images, seen = zip(surveyed, reader.read(surveyed), strict=True), len(surveyed)
        blank = [index for index, image in images if image is not None and is_blank(image)]
        require_mostly_good(sorted(reader.problems.values()), len(surveyed), "sampled image")
    if len(blank) > MUCH_BLANK * seen:
        log.warning(
            "At least %s of one colour all over: %s.",
            *(
                counted(len(blank), "image") + (" is" if len(blank) == 1 else " are"),
                some(items[i].name for i in blank),
            ),
        )
    is_all_blank = len(blank) + len(reader.problems) == seen > 0
    sources = np.arange(len(items))
    recordings = Recordings.of_items(items, sources, np.zeros_like(sources), np.ones_like(sources), group)
    # Bad images take part in the draw of the splits, which is thus the same with and without a cache.
    recordings = complete_splits(recordings, roots) if completes_splits else recordings
    root = os.path.dirname(os.path.commonprefix([min(names := items.names), max(names)]))  # noqa: PTH120, RUF071
    usable = recordings.picked(~np.isin(sources, list(reader.problems)))
    corpus = ImageCorpus(usable, reader, len(items), root, is_all_blank)
    corpus.report_problems()
    return corpus
