"""Choose the frames from the signals themselves, with no labels."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import detrend, periodogram

USUAL_FRAME_SAMPLES, LONGEST_FRAME_SAMPLES, FRAMES_PER_RECORDING = 16, 128, 6
SPECTRUM_SAMPLES, ENERGY_SHARE = 256, 0.95
# A frame holds this many periods of the fastest oscillation that matters.
PERIODS_PER_FRAME = 4
# A frame grows past the usual one only while the data still holds so many.
LEAST_FRAMES = 4096


def frame_samples(typical: int, longest: int) -> int:
    """Give the longest frame of which a typical recording holds several."""
    return max(1, min(longest, typical // FRAMES_PER_RECORDING))


def oscillation_frame(stretches: Sequence[np.ndarray], total: int) -> int:
    """Give the frame that suits the oscillations of stretches (time, signals), out of `total` samples.

    Signals that are sampled far faster than they change get a longer one, so that a context reaches further.
    """
    pieces = [
        piece
        for stretch in stretches
        for piece in stretch[: len(stretch) // SPECTRUM_SAMPLES * SPECTRUM_SAMPLES].T.reshape(
            -1, SPECTRUM_SAMPLES
        )
        if np.isfinite(piece).all() and np.ptp(piece)
    ]
    if not pieces:
        return USUAL_FRAME_SAMPLES
    cycles, power = periodogram(detrend(np.array(pieces, float)), window="hann")
    # Each piece counts alike, whatever its units, and one spike cannot decide.
    energy = (power / power.sum(1, keepdims=True).clip(1e-300)).sum(0).cumsum()
    fastest = cycles[max(1, energy.searchsorted(ENERGY_SHARE * energy[-1]))]
    frame = min(PERIODS_PER_FRAME / fastest, LONGEST_FRAME_SAMPLES, total / LEAST_FRAMES)
    return USUAL_FRAME_SAMPLES * max(1, round(frame / USUAL_FRAME_SAMPLES))
