"""Decide whether images are pictures or measurements, and find the range of each measured band."""

import logging
import math
from collections import Counter
from contextlib import suppress

import numpy as np

from cpc.config.training import TrainConfig
from cpc.data.shards.members import surveyed
from cpc.modalities.image.readers import ImageOpener
from cpc.modalities.settings import Settings
from encoders.errors import InputError
from encoders.io.image import as_bands, has_alpha, is_measured, known_values
from encoders.messages import counted, some
from encoders.models.description import read_spec
from encoders.networks.custom import CustomModules

log = logging.getLogger(__name__)

FIRST_IMAGES, SURVEYED_IMAGES, PIXELS_AN_IMAGE = 25, 200, 4096
# A band's range leaves out this share of its values at each end, such as hot pixels.
TAIL = 0.001


def pixel_settings(config: TrainConfig, opener: ImageOpener, custom: CustomModules) -> Settings:
    """Give the ranges of the bands, if most training images are measurements or --pixels says so."""
    asked, run = config.model.image, config.run
    if run.begun:
        return {"band_ranges": read_spec(run.begun).image.band_ranges}
    # An earlier run, or a user's encoder, has its number of channels already.
    if asked.is_measured or asked.pixels == "colour" or run.init or (custom.encoder and not asked.pixels):
        return {}
    train = np.flatnonzero(opener.items.each(lambda item: item.split == "train", bool))

    def some_of(most: int) -> list[int]:
        return [int(train[n]) for n in surveyed(len(train), lambda n: opener.items.files[train[n]], most)]

    votes = []
    for index in () if asked.pixels else some_of(FIRST_IMAGES):
        with suppress(InputError):
            votes.append(is_measured(opener.open(index, 1)))
    if not asked.pixels and 2 * sum(votes) <= len(votes):
        return {}
    ranges = _band_ranges(opener, some_of(SURVEYED_IMAGES))
    spans = (f"{low:.6g} to {high:.6g}" for low, high in ranges)
    log.info(
        "The pixels are measurements (--pixels) in %s: %s.", counted(len(ranges), "band"), some(spans, 13)
    )
    return {"band_ranges": [edge for span in ranges for edge in span]}


def _band_ranges(opener: ImageOpener, indices: list[int]) -> list[tuple[float, float]]:
    samples, alphas, problem = list[np.ndarray](), 0, "there are none"
    for index in indices:
        try:
            bands = as_bands(opener.open(index))
        except InputError as error:
            problem = f"{opener.items[index].name}: {error.with_flags}"
            continue
        step = math.isqrt(math.prod(bands.values.shape[:2]) // PIXELS_AN_IMAGE) or 1
        few, alphas = bands._replace(values=bands.values[::step, ::step]), alphas + has_alpha(bands)
        samples.append(np.stack([known_values(few, band).ravel() for band in range(few.values.shape[2])]))
    if not samples:
        raise InputError(f"No training image can be read: {problem}.")
    count = Counter(map(len, samples)).most_common(1)[0][0]
    values = np.hstack([each for each in samples if len(each) == count])
    return [_range(band[np.isfinite(band)]) for band in values[: count - (2 * alphas > len(samples))]]


def _range(values: np.ndarray) -> tuple[float, float]:
    """A band that is nearly constant takes its extremes."""
    for tail in (TAIL, 0) if len(values) else ():
        low, high = np.quantile(values.astype(float), [tail, 1 - tail]).tolist()
        if low < high:
            return low, high
    level = float(values[0]) if len(values) else 0.0
    return level, level + max(1, abs(level))
