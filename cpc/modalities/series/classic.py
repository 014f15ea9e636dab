"""Classic features of series: MiniRocket (Dempster, Schmidt and Webb 2021), and plain statistics.

MiniRocket convolves with 84 fixed kernels of 9 taps at several dilations. A feature is the share of the
outputs that exceed a threshold, and the thresholds are quantiles of the outputs on training data.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.data.compact import spread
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
PERCENTILES, BANDS, MOST_RICH_SIGNALS = (0, 10, 25, 50, 75, 90, 100), 8, 64
OCTAVES = 2 ** torch.arange(BANDS).flip(0)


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
        x = torch.from_numpy(content)
        return self._describe_frames(self._scaler(x)[0]) if self.by_frame else self.portable(x[None])

    def portable(self, x: Tensor) -> Tensor:
        x, known = self._scaler(x)
        # In float32, the order of a sum would decide whether an output exceeds its threshold.
        outputs = self._convolve(x.double(), _spread_places(x.shape[1])).float()
        return torch.cat([self._shares(outputs.movedim(0, 2)), _statistics(x, known)], 1)

    def _set_kernels(self, dilations: list[int], summed: list[Any]) -> None:
        self._offsets = torch.tensor(dilations)[:, None] * (
            torch.arange(TAPS) - (TAPS - 1 if self.by_frame else TAPS // 2)
        )
        self._weights = (KERNELS[:, :, None] * torch.tensor(summed)[:, :, None]).flatten(2)

    def _convolve(self, x: Tensor, places: Tensor) -> Tensor:
        """(..., dilations, kernels, places) from (..., time, signals). Beyond its ends, x is zero."""
        taps = (places + self._offsets[..., None] + 1).clamp(0, x.shape[-2] + 1)
        seen = F.pad(x, (0, 0, 1, 1))[..., taps, :]
        return self._weights.to(x.dtype) @ seen.mT.flatten(-3, -2)

    def _shares(self, outputs: Tensor) -> Tensor:
        """(groups, features), from (dilations, kernels, groups, places)."""
        shares = [(outputs > each[..., None, None]).float().mean(3) for each in self._thresholds.unbind(2)]
        return torch.stack(shares, 2).flatten(0, 2).T

    def _describe_frames(self, x: Tensor) -> Tensor:
        geometry = self.source.model.geometry
        centres = geometry.centres(torch.arange(geometry.frames(len(x)), dtype=torch.float64))
        ends = (centres + (self.look_ahead or geometry.look_ahead)).long().clamp(1, len(x)) - 1
        within = torch.arange(PLACES_A_FRAME) * geometry.hop // PLACES_A_FRAME
        shares = [
            self._shares(self._convolve(x, (some[:, None] - within).flatten()).unflatten(2, (len(some), -1)))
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
    gaps: Any = torch.sym_max(1, (count := torch.sym_min(length, MOST_PLACES)) - 1)
    return (torch.arange(count) * (2 * (length - 1)) + gaps) // (2 * gaps)


def _trailing_means(values: Tensor, ends: Tensor, count: int) -> Tensor:
    """The mean of the `count` rows up to each of `ends`, or of as many as there are."""
    totals, starts = F.pad(values.double().cumsum(0), (0, 0, 1, 0)), (ends + 1 - count).clamp_min(0)
    return (totals[ends + 1] - totals[starts]) / (ends + 1 - starts)[:, None]


def _statistics(x: Tensor, known: Tensor) -> Tensor:
    """For each signal of (batch, time, signals): its moments, mean change, quantiles and power in bands."""
    mean, length = x.mean(1), x.shape[1]
    deviation = (centred := x - mean[:, None]).square().mean(1).sqrt()
    found = [mean, deviation, (x - torch.cat([x[:, :1], x[:, :-1]], 1)).abs().mean(1), known.mean(1)]
    if x.shape[2] <= MOST_RICH_SIGNALS:
        standard = centred / (deviation[:, None] + 1e-3)
        found += [standard.pow(power).mean(1).asinh() / 4 for power in (3, 4)]
        ordered, places = x.sort(1).values, torch.tensor(PERCENTILES) * (length - 1)
        below, above = ordered[:, places // 100], ordered[:, (places + 99) // 100]
        found.append((below + (above - below) * (places % 100 / 100)[:, None]).flatten(1))
        spectrum = torch.view_as_real(torch.fft.rfft(centred.double(), dim=1)).float() / length
        # The bands are octaves, down from half the sample rate.
        ends, bins = torch.full((BANDS,), length // 2 + 1) // OCTAVES, torch.arange(length // 2 + 1)
        is_in_band = (bins < ends[:, None]) & (bins >= F.pad(ends[:-1], (1, 0))[:, None])
        found.append((is_in_band.float() @ spectrum.square().sum(3) + 1e-6).log().flatten(1) / 8)
    return torch.cat(found, 1) / 4  # They then vary about as much as the shares do.
