"""The random parameters of one augmented view of a batch. augment.py applies them."""

import math
from functools import cache

import numpy as np

from cpc.modalities.audio.settings import AudioAugmentConfig
from cpc.modalities.augmenter import Draws
from cpc.modalities.noise import draw_noise

SNR_RANGE_DB, MIX_RANGE_DB = 25.0, 30.0
COLOUR_RIPPLES, WAVEFORM_COLOUR_POINTS = 4, 64
# Durations are in frames, so that they shrink with the hop for fast sounds such as bat calls.
DROP_FRAMES = 5
REVERB_FRAMES = 32


def draw_for_mel(
    config: AudioAugmentConfig, rng: np.random.Generator, shape: tuple[int, int, int], centres_hz: np.ndarray
) -> Draws:
    """Draw one view of mel power whose `shape` is (batch, frames, channels).

    An effect that is off has no entry.
    """
    (batch, frames, channels), bands = shape, len(centres_hz)
    dice, draws = _Dice(config, rng, batch), Draws()
    if config.warp:
        draws["source_bands"] = np.interp(centres_hz / dice.warp(), centres_hz, np.arange(bands))
    if config.reverb:
        draws["echo"] = dice.echo()
    if config.noise:
        slope = np.exp(dice.uniform(-4, 0) * _ramp(bands))
        draws["noise_share"] = slope * (dice.noise_share() * bands / slope.sum(1, keepdims=True))
        draws |= draw_noise("noise", "power", batch, frames * channels * bands, rng)
    if config.gain_db or config.colour_db:
        draws["response"] = dice.response(bands)
    if config.drop_time:
        draws["kept"] = dice.kept(frames)
    return draws


def draw_for_waveform(
    config: AudioAugmentConfig, rng: np.random.Generator, shape: tuple[int, ...], hop: int
) -> Draws:
    """Draw one view of waveforms whose `shape` is (batch, time, channels).

    An effect that is off has no entry.
    """
    batch, length, channels = shape
    dice, draws = _Dice(config, rng, batch), Draws()
    if config.warp:
        draws["speed"] = dice.warp()
    if config.noise:
        draws["noise_share"] = dice.noise_share()
        draws |= draw_noise("noise", "normal", batch, length * channels, rng)
    if config.reverb:
        draws["echo"] = dice.echo()
        draws |= draw_noise("reflections", "normal", batch, REVERB_FRAMES * hop, rng)
    if config.gain_db or config.colour_db:
        draws["response"] = dice.response(WAVEFORM_COLOUR_POINTS if config.colour_db else 1)
    if config.drop_time:
        draws["kept"] = dice.kept(length // hop + 1)
    return draws


def draw_backgrounds(
    most: float, stock: np.ndarray, rng: np.random.Generator, batch: int, length: int
) -> Draws:
    """Draw for each window the first `length` frames or samples of another, and its share of the power."""
    return {
        "background": stock[rng.integers(len(stock), size=batch), :length],
        "mix_share": most * 10 ** (rng.uniform(-MIX_RANGE_DB, 0, (batch, 1)) / 10),
    }


@cache
def _ramp(bands: int) -> np.ndarray:
    return np.linspace(0, 1, bands)


@cache
def _ripples(bands: int, gain_db: float, colour_db: float) -> np.ndarray:
    """(1 + ripples, bands), in natural logarithms of power. The first is flat."""
    heights = (
        np.array([gain_db, *[colour_db / math.sqrt(COLOUR_RIPPLES)] * COLOUR_RIPPLES]) * math.log(10) / 10
    )
    return heights[:, None] * np.cos(np.arange(len(heights))[:, None] * np.pi * _ramp(bands))


class _Dice:
    """Every result has the batch as its first axis."""

    def __init__(self, config: AudioAugmentConfig, rng: np.random.Generator, batch: int) -> None:
        self.config, self.rng, self.batch = config, rng, batch

    def uniform(self, low: float, high: float) -> np.ndarray:
        return self.rng.uniform(low, high, (self.batch, 1))

    def warp(self) -> np.ndarray:
        return (1 + self.config.warp) ** self.uniform(-1, 1)

    def response(self, bands: int) -> np.ndarray:
        """Power gain per band: the level, and a few ripples across the spectrum."""
        weights = self.rng.uniform(-1, 1, (self.batch, 1 + COLOUR_RIPPLES))
        return np.exp(weights @ _ripples(bands, self.config.gain_db, self.config.colour_db))

    def echo(self) -> np.ndarray:
        """The power in each frame after a sound of power 1."""
        tail = np.exp(-np.arange(REVERB_FRAMES) / self.uniform(1, 6))
        level = (self.uniform(0, 1) < self.config.reverb) * 10 ** (self.uniform(-15, 0) / 10)
        return tail / tail.sum(1, keepdims=True) * level

    def noise_share(self) -> np.ndarray:
        snr = self.config.noise_snr_db + self.uniform(0, SNR_RANGE_DB)
        return (self.uniform(0, 1) < self.config.noise) * 10 ** (-snr / 10)

    def kept(self, frames: int) -> np.ndarray:
        """False in the dropped spans."""
        spans = self.rng.random((self.batch, frames // DROP_FRAMES + 2)) >= self.config.drop_time
        index = (np.arange(frames) + self.rng.integers(DROP_FRAMES, size=(self.batch, 1))) // DROP_FRAMES
        return np.take_along_axis(spans, index, axis=1)
