"""Bring audio to a model's rate and channel count."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import soxr
import torch

from encoders.errors import InputError
from encoders.spec import MAX_SAMPLE_RATE

BLOCK_SAMPLES = 1 << 20
# Beyond any PCM scale. The power of much larger samples overflows float32.
MAX_AMPLITUDE = 1e10
# A chunk of a stream may have fewer samples than this many channels without being transposed.
USUAL_CHANNELS = 64
# Speech recorded at 44.1 kHz loses a few per cent at 16 kHz; a bird or a bat loses most of its energy.
MUCH_ENERGY = 0.2
# Channels cancel if their sum has less than this share of their energy. Unrelated ones keep all of it.
CANCELLED = 0.1
# Every so many samples are enough to tell that.
POLARITY_STRIDE = 7


class Sound(NamedTuple):
    """This is a block of float32 (time, channels) samples, with their rate."""

    rate: float
    samples: np.ndarray


def as_samples(array: Any, may_be_tiny: bool = False) -> np.ndarray:
    """Turn a (time,) or (time, channels) array into float32 (time, channels).

    Integer PCM is scaled to [-1, 1).
    """
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    try:
        samples = np.asarray(array)
    except ValueError:
        raise InputError(
            "expected one recording of shape (time,) or (time, channels), got uneven rows"
        ) from None
    if samples.ndim not in (1, 2) or 0 in samples.shape[1:] or samples.dtype.kind not in "fiu":
        raise InputError(
            f"expected numbers of shape (time,) or (time, channels), got {samples.dtype} {samples.shape}"
        )
    if samples.ndim == 2 and 0 < len(samples) < samples.shape[1] > USUAL_CHANNELS * may_be_tiny:
        raise InputError(f"expected (time, channels), got {samples.shape}; transpose it")
    if samples.dtype.kind != "f":
        if samples.dtype.itemsize > 4:
            raise InputError(f"{samples.dtype} is no PCM type; pass floats in [-1, 1], int16 or int32")
        half_range = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = samples / half_range - (samples.dtype.kind == "u")
    samples = samples.astype(np.float32, copy=False)
    return samples[:, None] if samples.ndim == 1 else samples


def require_rate(rate: object) -> None:
    """Refuse a sample rate that cannot be resampled."""
    if not isinstance(rate, int | float | np.number) or not 1 <= rate <= MAX_SAMPLE_RATE:
        raise InputError(f"its sample rate is {rate!r}, not 1 to {MAX_SAMPLE_RATE:,} Hz")


class Converter:
    """Converts one recording block by block, and measures what resampling and mixing down remove.

    With `mends_polarity`, channels that cancel in the first block that has sound are inverted from there on.
    """

    def __init__(self, rate: int, channels: int, mends_polarity: bool = True) -> None:
        self._rate, self._channels, self._mends_polarity = rate, channels, mends_polarity
        self.source_rate, self.is_silent = 0.0, True
        """The highest rate so far, and whether all samples so far have been equal."""
        self._current_rate: float = rate
        self._resampler: soxr.ResampleStream | None = None
        self._signs: dict[int, np.ndarray] = {}
        self._before, self._after, self._mixed, self._apart = np.zeros(3), np.zeros(3), 0.0, 0.0

    def convert(self, sounds: Iterable[Sound]) -> Iterator[np.ndarray]:
        """Convert all the blocks of a recording, and then yield what the resampler still holds."""
        yield from map(self.convert_block, sounds)
        yield self.finish()

    def convert_block(self, sound: Sound) -> np.ndarray:
        """Convert the next samples, whose rate and channels may differ from those before."""
        rate, block = sound
        require_rate(rate)
        if not np.abs(block).max(initial=0) <= MAX_AMPLITUDE:
            raise InputError("it holds NaN, infinite or absurdly large samples")
        self.source_rate = max(self.source_rate, rate)
        self.is_silent = self.is_silent and not (block != block[:1]).any()
        if rate == self._current_rate:
            return self._resample(self._match_channels(block))
        rest, self._current_rate = self.finish(), rate
        self._resampler = (
            None if rate == self._rate else soxr.ResampleStream(rate, self._rate, self._channels)
        )
        return np.concatenate([rest, self._resample(self._match_channels(block))])

    def finish(self) -> np.ndarray:
        """End the recording, and give what the resampler still holds."""
        return self._resample(np.zeros((0, self._channels), np.float32), last=True)

    @property
    def discarded_energy(self) -> float:
        """This is the share of the variance that resampling has removed so far.

        A constant offset is no signal, so it does not count.
        """
        before, after = _variance(self._before), _variance(self._after)
        return max(0.0, 1 - after / before) if before > 1e-12 else 0.0

    @property
    def cancels(self) -> bool:
        """Whether mixing down has removed nearly all of the sound so far."""
        return self._mixed < CANCELLED * self._apart

    @property
    def has_mended(self) -> bool:
        """Whether it inverts a channel."""
        return any(signs.min() < 0 for signs in self._signs.values())

    def _match_channels(self, block: np.ndarray) -> np.ndarray:
        found = block.shape[1]
        if found == self._channels:
            return np.ascontiguousarray(block)
        if self._channels == 1:
            return block @ (self._polarity(block) / found).astype(np.float32)[:, None]
        if found == 1:
            return block.repeat(self._channels, axis=1)
        raise InputError(f"it has {found} channels, but the model takes {self._channels} (or mono)")

    def _polarity(self, block: np.ndarray) -> np.ndarray:
        """1 or -1 for each channel."""
        some, found = block[::POLARITY_STRIDE].T.astype(np.float64, order="C"), block.shape[1]
        some -= some.sum(1, keepdims=True) / max(1, some.shape[1])
        products, signs = some @ some.T, np.ones(found)
        if (energy := float(products.trace())) > 0:
            if self._mends_polarity and products.sum() < CANCELLED * energy:
                signs = np.where(products[products.diagonal().argmax()] < 0, -1.0, 1.0)
            self._signs.setdefault(found, signs * signs[0])
        signs = self._signs.get(found, signs)
        self._mixed, self._apart = self._mixed + float(signs @ products @ signs), self._apart + energy
        return signs

    def _resample(self, block: np.ndarray, last: bool = False) -> np.ndarray:
        if self._resampler is None:
            return block
        resampled: np.ndarray = self._resampler.resample_chunk(block, last=last)
        if self._rate < self._current_rate:
            self._before += _moments(block)
            self._after += _moments(resampled)
        return resampled


def _moments(block: np.ndarray) -> tuple[float, float, float]:
    return block.size, block.sum(dtype=np.float64), np.square(block, dtype=np.float64).sum()


def _variance(moments: np.ndarray) -> float:
    count, total, squares = moments
    return float(squares / count - (total / count) ** 2) if count else 0.0
