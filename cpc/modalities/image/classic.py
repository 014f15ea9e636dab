"""Classic features of images: histograms of colours, and of oriented gradients (Dalal and Triggs 2005)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpc.data.recordings import Recording
from cpc.modalities.classic import Classic
from cpc.modalities.image.readers import ImageDecoder
from encoders.io.image import centre_square
from encoders.networks.patches import LUMA, to_unit

# They have a size of their own, so that a small model's does not hold them back.
SIDE = 96
ORIENTATIONS, LEVELS, JOINT_LEVELS = 9, 8, 4
# An image's gradients are counted in grids of so many cells across.
CELLS = (6, 3, 1)
# The edges of the bins of a gradient's strength, as shares of the range from black to white.
STRENGTHS = 2.0 ** np.arange(-7, 0)


class Histograms(Classic):
    """Counts within the central square. Square roots of the counts suit a linear classifier best."""

    title = "colour and gradient histograms"

    def _settings(self) -> list[object]:
        spec = self.source.model.spec.image
        return [*([self.source.side, spec.centre_crop] if self.by_frame else []), *spec.band_ranges]

    def prepare(self, measured: dict[str, Any]) -> None:
        # Patches must lie where the model's do.
        spec = self.source.model.spec.image
        crop = spec.centre_crop if self.by_frame else 1
        self._short_side = round(SIDE / crop)
        self.dim = self.describe(np.zeros((SIDE, SIDE, spec.bands), np.uint8)).shape[1]

    def read(self, recordings: Sequence[Recording]) -> Sequence[np.ndarray | None]:
        decoder = ImageDecoder(self.source.opener, self._short_side, self.source.model.spec.image)
        return decoder.read([recording.source for recording in recordings])

    def take(self, content: Any, given: Any, **reading: Any) -> Any:
        return self.source.model.read(given, self._short_side)

    def describe(self, content: np.ndarray) -> Tensor:
        pixels, spec = centre_square(content, SIDE), self.source.model.spec.image
        if spec.is_measured:
            pixels = 255 * to_unit(torch.tensor(pixels).float(), spec).numpy()
        weights = LUMA if spec.bands == 3 else [1 / spec.bands] * spec.bands
        down, across = np.gradient(pixels @ (np.array(weights, np.float32) / 255))
        pixels = pixels.clip(0, 255).astype(np.uint8)
        strength = np.hypot(down, across)
        # A gradient is shared between the two nearest orientations.
        place = np.arctan2(down, across) * (ORIENTATIONS / np.pi) + ORIENTATIONS
        lower, share = place.astype(int), place % 1

        def gradients(cells: int) -> np.ndarray:
            counts = _counts(lower % ORIENTATIONS, ORIENTATIONS, cells, strength * (1 - share))
            counts += _counts((lower + 1) % ORIENTATIONS, ORIENTATIONS, cells, strength * share)
            return counts / (counts.sum(1, keepdims=True) + 0.005)

        cells, levels = self.source.side if self.by_frame else 2, pixels // (256 // LEVELS)
        found = [_counts(levels[..., channel], LEVELS, cells) for channel in range(spec.bands)]
        found.append(_counts(np.searchsorted(STRENGTHS, strength), len(STRENGTHS) + 1, cells))
        if self.by_frame:
            return torch.from_numpy(np.hstack([*found, gradients(cells)])).float().sqrt()
        three = pixels[..., np.linspace(0, spec.bands - 1, 3).astype(int)]
        joint = three // (256 // JOINT_LEVELS) @ JOINT_LEVELS ** np.arange(3)
        found += [_counts(joint, JOINT_LEVELS**3, 1), *map(gradients, CELLS)]
        return torch.from_numpy(np.concatenate([each.flatten() for each in found])).float().sqrt()[None]


def _counts(bins: np.ndarray, count: int, cells: int, weights: np.ndarray | None = None) -> np.ndarray:
    """(cells * cells, count): the share of each cell's pixels that falls in each bin."""
    along = np.arange(SIDE) * cells // SIDE
    places = (along[:, None] * cells + along) * count + bins
    counts = np.bincount(places.ravel(), None if weights is None else weights.ravel(), cells**2 * count)
    return counts.reshape(-1, count) * (cells / SIDE) ** 2
