"""Windows of normal recordings, and how unlike them another window is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import uniform_filter1d

from cpc.adaptation.anomalies.neighbours import Neighbours, Places, Scale
from cpc.adaptation.backbone import Backbone
from cpc.adaptation.windows import (
    ENOUGH_GROUPS,
    STEPS_A_WINDOW,
    TIME_BLOCKS,
    first_reaching,
    sliding,
    spans_in,
    stretches,
)
from cpc.data.recordings import Recording
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.surprise import Surprise
from cpc.runtime.console import track
from encoders.errors import InputError
from encoders.messages import counted

LEAST_NORMAL_WINDOWS = 40


class Piece(NamedTuple):
    """Holds some windows in a row."""

    recording: Recording
    windows: list[Recording]


class Described(NamedTuple):
    """Holds what is known of each window of a piece, or of several."""

    features: np.ndarray
    statistics: np.ndarray
    """(windows, signals, statistics)."""
    surprise: np.ndarray


class Describer:
    """Describes the windows of one source."""

    def __init__(self, source: SequenceSource, window: int, surprise: Surprise | None) -> None:
        self.source, self._window, self._surprise = source, window, surprise
        self._featuriser = Backbone(source.model, None, None).featuriser(source, caches=False)

    def pieces(self, recordings: Sequence[Recording]) -> Iterator[Piece]:
        """Cut recordings into pieces that memory holds."""
        for recording in recordings:
            windows = sliding(recording, self._window)
            for rows in stretches(len(windows)):
                yield Piece(recording, windows[rows[0] : rows[-1] + 1])

    def describe(self, piece: Piece) -> Described:
        """Encode each window on its own. Its surprise comes from a pass along the whole piece."""
        spans = spans_in(piece.windows[0], piece.windows)
        samples = self.source.corpus.read(replace(piece.windows[0], length=int(spans[-1, 1])))
        windows, surprise = [samples[start:end] for start, end in spans], np.ones(len(spans))
        if self._surprise is not None:
            frames = torch.cat(list(self._surprise.over([samples]))).numpy()
            edges = self.source.model.geometry.centres(np.arange(len(frames))).searchsorted(spans)
            # The first frames have had no prediction, and their surprise is 0.
            sums, counts = (
                np.diff(np.append(0, each.cumsum())[edges])[:, 0] for each in (frames, frames > 0)
            )
            surprise = np.where(counts > 0, sums / counts.clip(1), np.nan)
        statistics = self.source.signal_statistics(self.source.collate(windows)[0]).numpy()
        return Described(self._featuriser.vectors_of(windows), statistics, surprise)


class Normal:
    """Knows a sample of the normal windows, and scores others by how unlike those they are."""

    def __init__(self, describer: Describer, recordings: Sequence[Recording], most_windows: int) -> None:
        every = list(describer.pieces(recordings))
        order = np.random.default_rng(0).permutation(len(every)).tolist()
        sizes = np.array([len(each.windows) for each in every])
        if sizes.sum() < LEAST_NORMAL_WINDOWS:
            raise InputError(
                f"The normal data gives {counted(sizes.sum(), 'window')}, and {LEAST_NORMAL_WINDOWS} are "
                "needed. Give more with --normal, or lower --seconds."
            )
        self.pieces = [every[number] for number in sorted(first_reaching(order, sizes, most_windows))]
        self._source, self._files = describer.source, {each.item.path.resolve() for each in recordings}
        lengths = (
            pd.Series([each.length for each in recordings]).groupby([each.group for each in recordings]).sum()
        )
        self._groups = {name: number for number, name in enumerate(lengths.index)}
        # With few groups, a window is compared with those at least a tenth of its own group away.
        reaches = np.maximum(lengths.to_numpy() / TIME_BLOCKS, every[0].windows[0].length)
        self._reaches = (
            reaches / self._source.model.sample_rate * (1 if len(lengths) < ENOUGH_GROUPS else np.inf)
        )
        found = [describer.describe(each) for each in track(self.pieces, "Normal data", len(self.pieces))]
        own = Described(*map(np.concatenate, zip(*found, strict=True)))
        places = Places(
            *map(np.concatenate, zip(*(self.places(self._source, p) for p in self.pieces), strict=True))
        )
        some = slice(None, None, STEPS_A_WINDOW // 2)
        self._usual_surprise = float(np.nanmedian(np.append(own.surprise, 1)))
        self._features = Neighbours(own.features[some], places.picked(some))
        flat = own.statistics.reshape(len(own.statistics), -1)
        self._statistics = Neighbours(flat[some], places.picked(some)) if flat.size else None
        measures, _ = self._measures(own, places)
        self._scale = Scale.of(measures)
        edges = np.cumsum([len(each.windows) for each in self.pieces])[:-1]
        self.scores = [smoothed(each) for each in np.split(self._joined(measures), edges)]
        """These are its own windows' scores, piece by piece."""

    def places(self, source: SequenceSource, piece: Piece) -> Places:
        """Say where a piece's windows lie within the normal data, if they do."""
        is_own = piece.recording.item.path.resolve() in self._files
        group, times = (
            self._groups.get(piece.recording.group, -1),
            [source.seconds(w)[0] for w in piece.windows],
        )
        return Places(*np.broadcast_arrays(group if is_own else -1, np.array(times), self._reaches[group]))

    def judge(self, found: Described, places: Places) -> tuple[np.ndarray, np.ndarray]:
        """Give each window's score before smoothing, and how much each signal is to blame for it."""
        measures, blame = self._measures(found, places)
        return self._joined(measures), blame

    def _measures(self, found: Described, places: Places) -> tuple[np.ndarray, np.ndarray]:
        distances, blame = [np.linalg.norm(self._features.residuals(found.features, places), axis=1)], None
        if self._statistics is not None:
            residuals = self._statistics.residuals(
                found.statistics.reshape(len(found.statistics), -1), places
            )
            blame = np.square(residuals).reshape(found.statistics.shape).sum(2)
            distances.append(np.sqrt(blame.sum(1)))
        measures = np.column_stack([*distances, np.nan_to_num(found.surprise, nan=self._usual_surprise)])
        return measures, found.statistics.sum(2) if blame is None else blame

    def _joined(self, measures: np.ndarray) -> np.ndarray:
        """Any measure can raise an alarm, but the last distance, which is the steadiest, has half the say."""
        scaled = self._scale(measures)
        return (scaled[:, -2] + scaled.max(1)) / 2


def smoothed(scores: np.ndarray) -> np.ndarray:
    """Average each of one recording's scores with those of the windows that it shares half its time with."""
    return uniform_filter1d(scores, STEPS_A_WINDOW + 1, mode="nearest")
