"""Classic features of sound: mel-frequency cepstral coefficients, with their deltas and delta-deltas."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import dct
from scipy.signal import savgol_coeffs
from torch import Tensor

from cpc.modalities.classic import Classic
from encoders.models.pooling import pool_portably
from encoders.models.stream import CHUNK_SAMPLES
from encoders.networks.logmel import LogMel

COEFFICIENTS, ITEM_STATISTICS = 20, ("mean", "std", "min", "max")
# The deltas are the slope and the curvature of a parabola through this many frames on each side.
REACH = 4


class Mfcc(Classic):
    """An item gets their mean, deviation, minimum and maximum over time. The bands are the model's own."""

    title = "MFCC features"

    def _settings(self) -> list[object]:
        return [repr(self.source.model.spec.audio)]

    def prepare(self, measured: dict[str, Any]) -> None:
        audio, frames = self.source.model.spec.audio, self.source.model.geometry
        self._front_end = LogMel(audio)
        cosines = dct(np.eye(audio.mel_bands), norm="ortho")[:, :COEFFICIENTS]
        self._cosines, mel = torch.from_numpy(cosines).float(), self._front_end.geometry
        self.dim = 3 * audio.channels * cosines.shape[1] * (1 if self.by_frame else 4)
        ahead = REACH
        if self.by_frame and self.look_ahead is not None:
            nearest, last = self._places(frames.centres(np.arange(mel.hop)))  # Their offsets repeat by then.
            ahead = int(np.clip((last - nearest).min(), 0, REACH))
        taps = [savgol_coeffs(REACH + 1 + ahead, 2, deriv=order, pos=REACH, use="dot") for order in (1, 2)]
        # The factors give the three kinds of feature about one size.
        self._deltas = torch.from_numpy(np.stack([REACH * taps[0], 2 * REACH * taps[1]], 1)).float()

    def describe(self, content: np.ndarray) -> Tensor:
        frames = self._with_deltas(log_mel_frames(self._front_end, torch.from_numpy(content)[None]))[0]
        if not self.by_frame:
            return pool_portably(frames[None], ITEM_STATISTICS)
        geometry = self.source.model.geometry
        places = np.minimum(*self._places(geometry.centres(np.arange(geometry.frames(len(content))))))
        return frames[torch.from_numpy(places.clip(0, len(frames) - 1))]

    def portable(self, x: Tensor) -> Tensor:
        return pool_portably(self._with_deltas(self._front_end.portable(x)), ITEM_STATISTICS)

    def _with_deltas(self, bands: Tensor) -> Tensor:
        """From log-mel frames (batch, frames, dim)."""
        cepstra = (bands.unflatten(2, (-1, len(self._cosines))) @ self._cosines).flatten(2)
        around = torch.arange(bands.shape[1])[:, None] + torch.arange(len(self._deltas)) - REACH
        deltas = cepstra[:, around.clamp(0, bands.shape[1] - 1)].mT @ self._deltas
        return torch.cat([cepstra, *deltas.unbind(3)], 2)

    def _places(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of the model's frames, the nearest log-mel frame, and the last one that it may see."""
        mel = self._front_end.geometry
        nearest = np.ceil((centres - mel.centres(0)) / mel.hop - 0.5).astype(int)
        if self.look_ahead is None:
            return nearest, nearest
        return nearest, ((centres + self.look_ahead - mel.receptive_field) // mel.hop).astype(int)


def log_mel_frames(front_end: LogMel, x: Tensor) -> Tensor:
    """Compute the frames of a batch (batch, time, channels) of any length, in chunks.

    There is at least one.
    """
    mel = front_end.geometry
    x, span = F.pad(x, (0, 0, 0, max(0, mel.min_samples - x.shape[1]))), max(1, CHUNK_SAMPLES // mel.hop)
    starts = range(0, mel.frames(x.shape[1]) * mel.hop, span * mel.hop)
    return torch.cat([front_end(x[:, start : start + mel.samples(span)]) for start in starts], dim=1)
