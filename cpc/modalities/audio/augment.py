"""Batched audio augmentation on the training device, with parameters from draws.py.

A mel encoder is augmented on its mel power, so one Fourier transform serves both views and a
frequency warp is an interpolation. Other encoders get the same effects on the waveform.
"""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.audio.draws import REVERB_FRAMES
from cpc.modalities.noise import shifted
from encoders.networks.layers import zero_padding

GRAIN_FRAMES = 4


def augment_mel(power: Tensor, frames: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
    """Make one view of mel power (batch, frames, channels, bands) that has `frames` valid frames."""
    if "background" in draws:
        level = _mel_level(power, frames) * draws["mix_share"]
        power = torch.addcmul(power, draws["background"], level[..., None, None])
    if "source_bands" in draws:
        bands = torch.arange(power.shape[3], device=power.device)
        mixing = (1 - (draws["source_bands"][:, None] - bands[:, None]).abs()).clamp_min(0)
        power = (power.flatten(1, 2) @ mixing).view_as(power)
    if "echo" in draws:
        earlier = F.pad(power.flatten(2), (0, 0, REVERB_FRAMES, -1))
        kernels = draws["echo"].flip(1)[:, None, :, None]
        # Fast convolution algorithms can round a true zero to below it.
        power = power + F.conv2d(earlier[None], kernels, groups=len(power))[0].clamp_min(0).view_as(power)
    if "noise" in draws:
        spectrum = (_mel_level(power, frames) * draws["noise_share"])[:, None, None]
        power = torch.addcmul(power, shifted(draws, "noise").view_as(power), spectrum)
    if "response" in draws:
        power = power * draws["response"][:, None, None]
    if "kept" in draws:
        power = power * draws["kept"][..., None, None]
    return power


def augment_waveform(x: Tensor, lengths: Tensor, hop: int, draws: Mapping[str, Tensor]) -> Tensor:
    """Make one view of x (batch, time, channels), for an encoder with this hop. Padding stays zero."""
    if "background" in draws:
        level = _level(x, lengths) * draws["mix_share"]
        x = torch.addcmul(x, draws["background"], level.sqrt()[..., None])
    if "speed" in draws:
        x = _shift_pitch(x, draws["speed"], GRAIN_FRAMES * hop)
    if "noise" in draws:
        level = _level(x, lengths) * draws["noise_share"]
        x = torch.addcmul(x, shifted(draws, "noise").view_as(x), level.sqrt()[..., None])
    if "echo" in draws or "response" in draws:
        x = _filter(zero_padding(x, lengths), draws, hop)
    if "kept" in draws:
        x = x * draws["kept"].repeat_interleave(hop, dim=1)[:, : x.shape[1], None]
    return zero_padding(x, lengths)


def _mel_level(power: Tensor, frames: Tensor) -> Tensor:
    return zero_padding(power.mean((2, 3))[..., None], frames).sum(1) / frames[:, None]


def _level(x: Tensor, lengths: Tensor) -> Tensor:
    return x.square().mean(2).sum(1, keepdim=True) / lengths[:, None]


def _shift_pitch(x: Tensor, ratio: Tensor, grain: int) -> Tensor:
    """Play overlapping grains at another speed, each about its own centre, so that timing is kept."""
    time = torch.arange(x.shape[1], device=x.device)
    shifted = torch.zeros_like(x)
    for phase in (0, grain // 2):
        from_centre = (time + phase) % grain - grain / 2
        drift = from_centre * (ratio - 1)
        left = (time + drift.floor().long())[..., None].expand_as(x)
        before, after = (x.gather(1, index.clamp(0, x.shape[1] - 1)) for index in (left, left + 1))
        fade = torch.cos(from_centre * (math.pi / grain)).square()
        shifted += torch.lerp(before, after, (drift - drift.floor())[..., None]) * fade[:, None]
    return shifted


def _filter(x: Tensor, draws: Mapping[str, Tensor], hop: int) -> Tensor:
    """Reverberation, colour and gain in one product of spectra."""
    size = 1 << (x.shape[1] + (REVERB_FRAMES + 1) * hop).bit_length()
    spectrum = torch.fft.rfft(x.transpose(1, 2), size)
    if "echo" in draws:
        tail = (draws["echo"] / hop).sqrt().repeat_interleave(hop, dim=1) * shifted(draws, "reflections")
        spectrum = spectrum * torch.fft.rfft(F.pad(tail, (1, 0), value=1.0), size)[:, None]
    if "response" in draws:
        gain = draws["response"].sqrt()[:, None]
        spectrum = spectrum * F.interpolate(gain, size // 2 + 1, mode="linear", align_corners=True)
    return torch.fft.irfft(spectrum, size)[..., : x.shape[1]].transpose(1, 2)
