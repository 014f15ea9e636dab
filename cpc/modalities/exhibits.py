"""A short stretch of the input, in the form in which a report can show it."""

from typing import NamedTuple

import numpy as np
from PIL import Image

# Sound at other rates is played slower or faster, which brings bats and earthquakes into hearing.
AUDIBLE_RATES, SHORTEST_CLIP_SECONDS = (8_000, 48_000), 0.4


class Sound(NamedTuple):
    """Samples (time, channels) to be played."""

    samples: np.ndarray
    rate: int


class Trace(NamedTuple):
    """Holds standardised signals (time, signals) to be drawn as lines, with NaN for what is missing."""

    values: np.ndarray


class Strip(NamedTuple):
    """Values (frames, dim) to be drawn as a heat map along time."""

    title: str
    values: np.ndarray
    is_spectrum: bool = False


Content = Sound | Trace | Image.Image | str


def playback_rate(rate: int) -> int:
    """Give the nearest rate at which a clip can be heard."""
    return min(max(rate, AUDIBLE_RATES[0]), AUDIBLE_RATES[1])
