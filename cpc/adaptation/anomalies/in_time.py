"""Anomalous stretches of sounds, series and tokens."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from cpc.adaptation.anomalies.config import AnomalyConfig
from cpc.adaptation.anomalies.findings import Findings, alarm_threshold
from cpc.adaptation.anomalies.normal import Describer, Normal, smoothed
from cpc.adaptation.backbone import Backbone
from cpc.adaptation.places import located
from cpc.adaptation.windows import STEPS_A_WINDOW, spans_in, window_of
from cpc.data.recordings import Recording
from cpc.features.surprise import measure_of
from cpc.modalities.sequence_source import SequenceSource
from cpc.runtime.console import track
from encoders.errors import InputError
from encoders.messages import counted

NORMAL_WINDOWS_AN_ITEM = 10
# So many of the worst stretches are listed even if they stay below the threshold.
LEAST_LISTED = 20
# A signal is named if it is at least this much to blame as the first.
BLAMED_SHARE, MOST_BLAMED = 0.4, 3


def find_in_time(
    source: SequenceSource,
    normal_source: SequenceSource,
    normal_recordings: Sequence[Recording],
    config: AnomalyConfig,
) -> Findings:
    """Score every window, and rank the stretches that stand out."""
    model, surprise = source.model, None
    window = model.geometry.samples(source.search_frames())
    window = window if config.seconds is None else window_of(source, config.seconds)
    with suppress(InputError):  # Not every model predicts, and the distances do without.
        surprise = measure_of(model, "marginal")
    most = NORMAL_WINDOWS_AN_ITEM * Backbone(model, None, None).pool_items
    normal = Normal(Describer(normal_source, window, surprise), normal_recordings, most)
    samples = sum(int(np.ptp(spans_in(each.recording, each.windows))) for each in normal.pieces)

    def alarms(threshold: float) -> int:
        return sum(len(_runs(each > threshold)) for each in normal.scores)

    threshold = alarm_threshold(np.concatenate(normal.scores), config, samples / model.sample_rate, alarms)
    describer, stretches, windows = Describer(source, window, surprise), list[_Stretch](), list[_Stretch]()
    for recording in track(source.recordings, "Searching", len(source.recordings)):
        pieces = list(describer.pieces([recording]))
        judged = (normal.judge(describer.describe(each), normal.places(source, each)) for each in pieces)
        scores, blame = map(np.concatenate, zip(*judged, strict=True))
        scores, times = smoothed(scores), [source.seconds(w) for piece in pieces for w in piece.windows]
        windows += [
            _Stretch(recording, *span, score) for span, score in zip(times, scores.tolist(), strict=True)
        ]
        for first, stop in _standing_out(scores, threshold):
            blamed = _blamed(blame[first:stop].sum(0), source.signal_names)
            stretches.append(
                _Stretch(recording, times[first][0], times[stop - 1][1], scores[first:stop].max(), blamed)
            )
    stretches.sort(key=lambda each: -each.score)
    ranked = _table(source, stretches[: max(LEAST_LISTED, sum(each.score > threshold for each in stretches))])
    said = f"{_duration(samples / model.sample_rate, source.time_unit)} of normal data"
    said += f", which give {counted(alarms(threshold), 'alarm')} when held out"
    ranked["alarm"] = ranked.score > threshold
    return Findings(ranked, threshold, said, _table(source, windows).drop(columns="signals"))


class _Stretch(NamedTuple):
    recording: Recording
    start: float
    end: float
    score: float
    signals: str = ""


def _table(source: SequenceSource, stretches: Sequence[_Stretch]) -> pd.DataFrame:
    table = pd.DataFrame([each[1:] for each in stretches], columns=_Stretch._fields[1:])
    return located(table.round({"start": 6, "end": 6}), source, [each.recording for each in stretches])


def _runs(is_high: np.ndarray) -> np.ndarray:
    """The first and the stop of each run, as (runs, 2). Runs whose windows overlap are one."""
    edges = np.flatnonzero(np.diff(is_high, prepend=False, append=False))
    dips = np.flatnonzero(np.diff(edges)[1::2] < STEPS_A_WINDOW)
    return np.delete(edges, np.concatenate([2 * dips + 1, 2 * dips + 2])).reshape(-1, 2)


def _standing_out(scores: np.ndarray, threshold: float) -> list[tuple[int, int]]:
    """The runs above the threshold, and the highest single windows that are apart from those."""
    found, rest = [(first, stop) for first, stop in _runs(scores > threshold).tolist()], scores.copy()
    for number in range(len(found) + LEAST_LISTED):
        if number == len(found):
            if np.isneginf(rest[peak := int(rest.argmax())]):
                break
            found.append((peak, peak + 1))
        rest[max(0, found[number][0] - 2 * STEPS_A_WINDOW) : found[number][1] + 2 * STEPS_A_WINDOW] = -np.inf
    return found


def _blamed(blame: np.ndarray, names: Sequence[str]) -> str:
    order = np.argsort(-blame)[:MOST_BLAMED]
    return "; ".join(names[number] for number in order if blame[number] >= BLAMED_SHARE * blame.max())


def _duration(seconds: float, unit: str) -> str:
    if unit != "s":
        return f"{seconds:,.0f} {unit}"
    size, name = next(
        (each for each in ((86_400, "days"), (3600, "hours"), (60, "minutes")) if seconds >= 2 * each[0]),
        (1, "s"),
    )
    return f"{seconds / size:,.1f} {name}"
