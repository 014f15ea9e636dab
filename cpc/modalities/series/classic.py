"""Classic features of series: MiniRocket (Dempster, Schmidt and Webb 2021), and plain statistics.

MiniRocket convolves with 84 fixed kernels of 9 taps at several dilations. A feature is the share of the
outputs that exceed a threshold, and the thresholds are quantiles of the outputs on training data.
"""

import math
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.data.cache_files import spread
from cpc.data.recordings import Recording
from cpc.modalities.classic import Classic
from encoders.networks.series_encoder import Scaler

TAPS = 9
KERNELS = torch.tensor(
    [[2.0 if tap in high else -1.0 for tap in range(TAPS)] for high in combinations(range(TAPS), 3)]
)
# For each kernel. A frame gets few, because there are so many frames.
FEATURES_OF_ITEM, FEATURES_OF_FRAME, MOST_DILATIONS = 30, 3, 10
# A share is estimated at no more places than these, evenly spread.
MOST_PLACES, PLACES_A_FRAME = 2048, 4
MEASURED_ITEMS, MEASURED_SAMPLES = 200, 1 << 16
# A frame's features cover this many frames up to its end.
TRAILING_FRAMES = (1, 4, 16)
QUANTILES, BANDS, MOST_RICH_SIGNALS = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1), 8, 64


class MiniRocket(Classic):
    """Each kernel sums a random few of the standardised signals."""

    title = "MiniRocket with signal statistics"

    def _settings(self) -> list[object]:
        series = self.source.model.spec.series
        return [series.signals, series.time_step]

    def measure(self, recordings: Sequence[Recording]) -> dict[str, Any]:
        rng, count = np.random.default_rng(0), FEATURES_OF_FRAME if self.by_frame else FEATURES_OF_ITEM
        samples = [
            self.source.corpus.read(each, 0, MEASURED_SAMPLES) for each in spread(recordings, MEASURED_ITEMS)
        ]
        self._scaler = Scaler(channels := samples[0].shape[1])
        self._scaler.calibrate(samples)
        span = (
            TRAILING_FRAMES[-1] * self.source.model.geometry.hop
            if self.by_frame
            else np.median(list(map(len, samples)))
        )
        dilations = np.unique(
            np.geomspace(1, max(1, (span - 1) // (TAPS - 1)), min(count, MOST_DILATIONS)).astype(int)
        )
        shape = (len(dilations), len(KERNELS))
        sizes = (2 ** rng.uniform(0, np.log2(min(channels, TAPS) + 1), shape)).astype(int)
        summed = rng.random((*shape, channels)).argsort(2) < sizes[..., None]
        self._set_kernels(dilations.tolist(), summed.tolist())
        # Multiples of the golden ratio spread the quantiles evenly, however many there are.
        levels = np.arange(1, math.prod(shape) * (count // len(dilations)) + 1) * (1 + 5**0.5) / 2 % 1
        thresholds, owners = torch.empty(len(levels)), rng.integers(len(samples), size=shape)
        quantiles, thresholds = torch.from_numpy(levels).view(*shape, -1), thresholds.view(*shape, -1)
        for owner in np.unique(owners):
            x = self._scaler(torch.from_numpy(samples[owner]))[0]
            chosen = torch.from_numpy(owners == owner)
            outputs = self._convolve(x, _spread_places(len(x)))[chosen].sort(1).values
            thresholds[chosen] = outputs.gather(1, (quantiles[chosen] * outputs.shape[1]).long())
        scaling = {name: values.tolist() for name, values in self._scaler.named_buffers()}
        return scaling | {
            "dilations": dilations.tolist(),
            "summed": summed.tolist(),
            "thresholds": thresholds.tolist(),
        }

    def prepare(self, measured: dict[str, Any]) -> None:
        self._scaler = Scaler(channels := len(measured["mean"]))
        self._scaler.load_state_dict({name: torch.tensor(measured[name]) for name in ("mean", "deviation")})
        self._set_kernels(measured["dilations"], measured["summed"])
        # An output that equals its threshold but for rounding, as on a flat signal, must not count.
        self._thresholds = torch.tensor(measured["thresholds"]) + 1e-4
        self.dim = self.describe(
            np.zeros((self.source.model.geometry.min_samples, channels), np.float32)
        ).shape[1]

    def describe(self, content: np.ndarray) -> Tensor:
        x, known = self._scaler(torch.from_numpy(content))
        if self.by_frame:
            return self._describe_frames(x)
        return torch.cat(
            [self._shares(self._convolve(x, _spread_places(len(x))), 1)[0], _statistics(x, known)]
        )[None]

    def _set_kernels(self, dilations: list[int], summed: list[Any]) -> None:
        self._offsets = torch.tensor(dilations)[:, None] * (
            torch.arange(TAPS) - (TAPS - 1 if self.by_frame else TAPS // 2)
        )
        self._weights = (KERNELS[:, :, None] * torch.tensor(summed)[:, :, None]).flatten(2)

    def _convolve(self, x: Tensor, places: Tensor) -> Tensor:
        """(dilations, kernels, places). Beyond its ends, the signal is zero."""
        taps = (places + self._offsets[..., None] + 1).clamp(0, len(x) + 1)
        seen = F.pad(x, (0, 0, 1, 1)).index_select(0, taps.flatten()).view(*taps.shape, -1)
        return self._weights @ seen.mT.flatten(1, 2)

    def _shares(self, outputs: Tensor, groups: int) -> Tensor:
        """(groups, features), for places that come in so many equal groups."""
        above = torch.empty_like(outputs)
        shares = [
            torch.gt(outputs, thresholds[..., None], out=above).unflatten(2, (groups, -1)).mean(3)
            for thresholds in self._thresholds.unbind(2)
        ]
        return torch.stack(shares, 2).flatten(0, 2).T

    def _describe_frames(self, x: Tensor) -> Tensor:
        geometry = self.source.model.geometry
        centres = geometry.centres(torch.arange(geometry.frames(len(x)), dtype=torch.float64))
        ends = (centres + (self.look_ahead or geometry.look_ahead)).long().clamp(1, len(x)) - 1
        within = torch.arange(PLACES_A_FRAME) * geometry.hop // PLACES_A_FRAME
        shares = [
            self._shares(self._convolve(x, (some[:, None] - within).flatten()), len(some))
            for some in ends.split(MOST_PLACES)
        ]
        found = [_trailing_means(torch.cat(shares), torch.arange(len(ends)), TRAILING_FRAMES[-1])]
        terms = torch.cat([x, x.square(), x.diff(dim=0, prepend=x[:1]).abs()], 1)
        for frames in TRAILING_FRAMES:
            mean, square, change = _trailing_means(
                terms, ends, geometry.receptive_field + (frames - 1) * geometry.hop
            ).chunk(3, 1)
            found += [mean, (square - mean.square()).clamp_min(0).sqrt(), change]
        return torch.cat(found, 1).float()


def _spread_places(length: int) -> Tensor:
    return torch.linspace(0, length - 1, min(length, MOST_PLACES), dtype=torch.float64).round().long()


def _trailing_means(values: Tensor, ends: Tensor, count: int) -> Tensor:
    """The mean of the `count` rows up to each of `ends`, or of as many as there are."""
    totals, starts = F.pad(values.double().cumsum(0), (0, 0, 1, 0)), (ends + 1 - count).clamp_min(0)
    return (totals[ends + 1] - totals[starts]) / (ends + 1 - starts)[:, None]


def _statistics(x: Tensor, known: Tensor) -> Tensor:
    """For each signal: its moments, its mean change, its quantiles and its power in some bands."""
    mean = x.mean(0)
    deviation = (centred := x - mean).square().mean(0).sqrt()
    found = [mean, deviation, x.diff(dim=0, prepend=x[:1]).abs().mean(0), known.mean(0)]
    if x.shape[1] <= MOST_RICH_SIGNALS:
        standard = centred / (deviation + 1e-3)
        found += [standard.pow(power).mean(0).asinh() / 4 for power in (3, 4)]
        found += torch.from_numpy(np.quantile(x.numpy(), QUANTILES, axis=0)).float()
        power = torch.fft.rfft(centred, dim=0, norm="forward").abs().square()
        # The bands are octaves, down from half the sample rate.
        edges = [0, *(len(power) >> octaves for octaves in reversed(range(BANDS)))]
        found += [(power[low:high].sum(0) + 1e-6).log() / 8 for low, high in pairwise(edges)]
    return torch.cat(found) / 4  # They then vary about as much as the shares do.
