"""The log-mel front end, and the base of the encoders that read it."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.networks.base import Encoder
from encoders.networks.layers import sliding_windows, zero_padding
from encoders.networks.numerics import full_precision
from encoders.spec import AudioSpec

# -90 dB of full scale: just above 16-bit rounding noise, so digital silence is no outlier.
POWER_FLOOR = 1e-9


class LogMel(nn.Module):
    """Computes log-mel frames, standardised with constants measured once on the training split."""

    window: Tensor
    filters: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, audio: AudioSpec) -> None:
        super().__init__()
        rate = audio.sample_rate
        assert rate and audio.frame_ms and audio.hop_ms
        length, hop = round(audio.frame_ms * rate / 1000), round(audio.hop_ms * rate / 1000)
        if length < 4 or hop < 1:
            raise InputError(
                f"At {rate} Hz, --frame-ms {audio.frame_ms:g} and --hop-ms {audio.hop_ms:g} are {length} and "
                f"{hop} samples. Raise them to at least 4 samples and 1."
            )
        self.geometry = Geometry(hop, length)
        self.dim = audio.channels * audio.mel_bands
        self.fft_size, filters = _mel_filters(audio, rate, length)
        filters = filters / filters.sum(0)
        self.centres_hz = (torch.fft.rfftfreq(self.fft_size, 1 / rate) @ filters).numpy()
        window = torch.hann_window(length)
        # With these scales, white noise of variance v has power v in every band, at any rate.
        self.register_buffer("window", window / window.norm(), persistent=False)
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("mean", torch.zeros(self.dim))
        self.register_buffer("deviation", torch.ones(self.dim))

    def power(self, x: Tensor) -> Tensor:
        """Turn (batch, time, channels) into mel power (batch, frames, channels, bands)."""
        # Half precision cannot hold the range of a power spectrum.
        with full_precision(x.device):
            x = x.to(torch.promote_types(x.dtype, torch.float32))
            frames = x.unfold(1, self.geometry.receptive_field, self.geometry.hop) * self.window
            spectrum = torch.fft.rfft(F.pad(frames, (0, self.fft_size - frames.shape[-1])))
            return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag) @ self.filters.to(
                x.dtype
            )

    def compress(self, power: Tensor) -> Tensor:
        """Turn mel power into standardised logarithms (batch, frames, dim)."""
        return ((power + POWER_FLOOR).log().flatten(-2).to(self.mean.dtype) - self.mean) / self.deviation

    def forward(self, x: Tensor) -> Tensor:
        """Turn (batch, time, channels) into log-mel frames (batch, frames, dim)."""
        return self.compress(self.power(x))

    def portable(self, x: Tensor) -> Tensor:
        """Compute `forward` for ONNX. Few runtimes have a Fourier transform, but all have a product."""
        frames = sliding_windows(x.transpose(1, 2), self.geometry, axis=2)
        real, imaginary = (frames @ self._fourier_matrix).transpose(1, 2).square().chunk(2, dim=3)
        # The exporter's optimiser takes so small a scalar for zero and drops it, but it keeps a vector.
        power = (real + imaginary) @ self.filters + torch.full_like(self.filters[0], POWER_FLOOR)
        return (power.log().flatten(2) - self.mean) / self.deviation

    @property
    def _fourier_matrix(self) -> Tensor:
        """(samples, 2 * bins), with the window.

        It is made in NumPy, so that the exporter stores a constant.
        """
        turns = np.outer(np.arange(len(self.window)), np.arange(self.fft_size // 2 + 1)) % self.fft_size
        angles = turns * (2 * np.pi / self.fft_size)
        return self.window[:, None] * torch.from_numpy(
            np.hstack([np.cos(angles), np.sin(angles)], dtype=np.float32)
        )

    @torch.no_grad()
    def calibrate(self, x: Tensor, lengths: Tensor) -> None:
        """Measure each band's mean and deviation on a padded batch."""
        logs = torch.cat([self.power(window[None]) for window in x]).add(POWER_FLOOR).log().flatten(-2)
        logs = logs[torch.arange(logs.shape[1]) < self.geometry.frames(lengths)[:, None]]
        self.mean.copy_(logs.mean(0))
        # A band that was empty in training must not blow up when a later file uses it.
        self.deviation.copy_(logs.std(0, correction=0).clamp_min(0.5))


class SpectralEncoder(Encoder):
    """This is an encoder of log-mel frames.

    A subclass sets `geometry` and `dim`, and defines `from_frames`.
    """

    batch_samples = 1 << 22

    def __init__(self, front_end: LogMel) -> None:
        super().__init__()
        self.front_end = front_end

    def from_frames(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        """Map standardised log-mel frames (batch, frames, front_end.dim) to latents.

        `counts` are the valid frames of each item. None means that nothing is padded.
        """
        raise NotImplementedError

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Encode a waveform, or the mel power (batch, frames, channels, bands) that training augmented."""
        power = x if x.ndim == 4 else self.front_end.power(zero_padding(x, lengths))
        counts = None if lengths is None else self.front_end.geometry.frames(lengths)
        return self.from_frames(self.front_end.compress(power), counts)

    def portable(self, x: Tensor, lengths: Tensor) -> Tensor:
        frames = self.front_end.portable(zero_padding(x, lengths))
        return self.from_frames(frames, self.front_end.geometry.frames(lengths))


def _mel_filters(audio: AudioSpec, rate: int, length: int) -> tuple[int, Tensor]:
    """The smallest FFT size that leaves no band empty, and its (bins, bands) filters."""
    smallest = 1 << (length - 1).bit_length()
    bottom, top = audio.min_hz or 0.0, rate / 2 if audio.max_hz is None else audio.max_hz
    for size in (smallest << doublings for doublings in range(5)):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            filters = melscale_fbanks(size // 2 + 1, bottom, top, audio.mel_bands, rate)
        if filters.sum(0).min() > 0:
            return size, filters
    raise InputError(
        f"--frame-ms {audio.frame_ms:g} is too short to resolve {audio.mel_bands} bands between "
        f"{bottom:g} and {top:g} Hz. Raise it, lower --mel-bands or widen the range."
    )
