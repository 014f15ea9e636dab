"""Choose the rate, the band and the frames from the sound itself, with no labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.signal import spectrogram

from cpc.modalities.settings import Settings
from encoders.spec import AudioSpec

SPECTRUM_SAMPLES = 1024
# Under a Hann window, a constant offset shows in the first two bins alone.
OFFSET_BINS = 2
# A frequency holds sound if its loudest moments come this near to those of the loudest frequency. A share of
# the total energy would not do: wind and hum have most of it, and say least.
DYNAMIC_RANGE_DB = 70
LOWER_RATES = (1000, 2000, 4000, 8000, 16_000, 24_000, 32_000, 48_000, 96_000, 192_000)
# A resampler keeps frequencies up to about this share of the rate.
KEPT_SHARE = 0.46
WIDEST_BAND_RATIO, NARROWEST_BAND_RATIO = 200, 8
# These suit sound whose band ends within AUDIBLE_TOPS_HZ. Higher sound is faster, and lower sound slower.
FRAME_MS, HOP_MS, AUDIBLE_TOPS_HZ = 48.0, 20.0, (4000, 24_000)
# A window has this many log-mel hops, and a typical recording should hold two windows.
WINDOW_HOPS, FRAMES_PER_RECORDING = 48, 16


class Band(NamedTuple):
    """Holds the lowest and the highest frequency, in Hz."""

    low: float
    high: float


def sounding_band(excerpts: Iterable[tuple[float, np.ndarray]], rate: int) -> Band:
    """Find the band, up to half of `rate`, that holds the sound of excerpts (their rate, their samples)."""
    hertz, spectra = np.fft.rfftfreq(SPECTRUM_SAMPLES, 1 / rate), []
    for own_rate, samples in excerpts:
        if len(samples) < SPECTRUM_SAMPLES:
            continue
        own_hertz, _, power = spectrogram(samples.T, own_rate, "hann", SPECTRUM_SAMPLES, 0, detrend=False)
        if 0 < (loudest := power[:, OFFSET_BINS:].max((0, 2))).max() < np.inf:
            spectra.append(np.interp(hertz, own_hertz[OFFSET_BINS:], loudest / loudest.max(), right=0))
    # A tenth of the recordings is enough to keep a frequency.
    levels = np.quantile(spectra, 0.9, axis=0) if spectra else np.ones_like(hertz)
    sounding = hertz[levels >= levels.max() * 10 ** (-DYNAMIC_RANGE_DB / 10)]
    high = max(sounding[-1], rate / 64)  # Below that, this spectrum is too coarse to tell.
    return Band(
        float(np.clip(sounding[0], high / WIDEST_BAND_RATIO, high / NARROWEST_BAND_RATIO)), float(high)
    )


def lowest_rate(band: Band, native: int) -> int:
    """Give the lowest usual rate that keeps the band, or the data's own."""
    return min([native, *(rate for rate in LOWER_RATES if KEPT_SHARE * rate >= band.high)])


def band_settings(audio: AudioSpec, band: Band) -> Settings:
    """Fill in the edges of the log-mel bands. One that was given stays."""
    high = audio.max_hz or _rounded(band.high, np.floor)
    return {"min_hz": _rounded(min(band.low, high / NARROWEST_BAND_RATIO), np.floor), "max_hz": high}


def frame_settings(audio: AudioSpec, typical_seconds: float) -> Settings:
    """Fill in the log-mel frame and hop, from the band and the length of a typical recording."""
    assert audio.sample_rate is not None
    top, sample_ms = audio.max_hz or audio.sample_rate / 2, 1000 / audio.sample_rate
    pace, typical_ms = float(np.clip(top, *AUDIBLE_TOPS_HZ)) / top, 1000 * typical_seconds
    frame = min(FRAME_MS * pace, typical_ms / FRAMES_PER_RECORDING)
    hop = min(HOP_MS * pace, typical_ms / (2 * WINDOW_HOPS))
    return {
        "frame_ms": audio.frame_ms or _rounded(max(frame, 4 * sample_ms), np.ceil),
        "hop_ms": audio.hop_ms or _rounded(max(hop, sample_ms), np.ceil),
    }


def _rounded(value: float, direction: np.ufunc) -> float:
    """To two digits, which read well and do not move with the last bits of a spectrum."""
    unit = 10 ** (np.floor(np.log10(value)) - 1)
    return float(f"{direction(round(value / unit, 6)) * unit:.2g}")
