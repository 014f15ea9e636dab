"""Windows of recordings, and the marks within them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cpc.data.recordings import Recording
from cpc.evaluation.labels import Labels
from cpc.modalities.sequence_source import along_time
from cpc.modalities.source import Source
from encoders.errors import InputError

STEPS_A_WINDOW, WINDOWS_A_STRETCH = 4, 400
# With fewer recordings than this and no --group, stretches of time serve as groups.
ENOUGH_GROUPS, TIME_BLOCKS = 5, 10
WholeMark = tuple[int, int, str]
"""A `Mark` in whole samples, cut to its recording."""


def cut(recording: Recording, start: int, window: int) -> Recording:
    """Cut a window out of a recording, and move it inwards if it would jut out."""
    start = max(0, min(start, recording.length - window))
    return replace(recording, start=recording.start + int(start), length=min(window, recording.length))


def window_of(source: Source, seconds: float) -> int:
    """Convert --seconds to samples, and refuse less than a frame."""
    model = along_time(source, "--seconds").model
    least, rate = model.geometry.min_samples, model.sample_rate
    if not np.isfinite(seconds) or round(seconds * rate) < least:
        raise InputError(f"--seconds must be at least {least / rate:g}, which is one frame.")
    return round(seconds * rate)


def marks_of(labels: Labels, recordings: Sequence[Recording]) -> Iterator[tuple[Recording, list[WholeMark]]]:
    """Yield the marks within each recording that has been looked through, even if nothing was found."""
    for recording in recordings:
        if (marks := labels.marks(recording)) is not None:
            whole, last = ((round(start), round(end), text) for start, end, text in marks), recording.length
            yield (
                recording,
                [(max(0, a), min(b, last), text) for a, b, text in whole if a < last and b >= (a < 0)],
            )


def step_of(window: int) -> int:
    """Give the samples from one sliding window to the next."""
    return max(1, window // STEPS_A_WINDOW)


def sliding(recording: Recording, window: int | None) -> list[Recording]:
    """Give the windows that slide along a recording, of which the last ends with it. None gives it whole."""
    if window is None:
        return [recording]
    step = step_of(window)
    return [cut(recording, at, window) for at in range(0, max(0, recording.length - window) + step, step)]


def spans_in(recording: Recording, windows: Sequence[Recording]) -> np.ndarray:
    """Give the start and end of each window, as (windows, 2), in samples of their recording."""
    return np.array([(each.start, each.start + each.length) for each in windows]) - recording.start


def stretches(windows: int) -> list[np.ndarray]:
    """Cut the numbers of a recording's windows into runs that memory holds."""
    return np.array_split(np.arange(windows), -(-windows // WINDOWS_A_STRETCH))


def first_reaching(order: Sequence[int], sizes: np.ndarray, most: int) -> Sequence[int]:
    """Give the first numbers of `order` that it takes for their sizes to reach `most`."""
    own = sizes[list(order)]
    return order[: int((own.cumsum() - own < most).sum())]
