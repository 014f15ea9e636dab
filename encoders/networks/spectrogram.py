"""The audio encoder with convolutions over time and frequency."""

from itertools import pairwise
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.activation import relu
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.layers import perceptron
from encoders.networks.logmel import LogMel, SpectralEncoder
from encoders.spec import ModelSpec

THREE_FRAMES, TWO_FRAMES = Geometry(1, 3, 1), Geometry(2, 2)
# A residual branch starts small, so that a deep stack starts near a shallow one.
RESIDUAL_GAIN = 0.3


class SpectrogramEncoder(SpectralEncoder):
    """This is a convolutional network on the log-mel spectrogram, in stages that each end in max pooling.

    The first stage is one convolution over `mel_stack` frames, strided or pooled over bands. Every later one
    halves both time and frequency. The last map keeps its bands apart, because where a sound lies tells much
    of what it is. That map is the latent, unless a perceptron follows. No convolution has a norm.
    """

    batch_samples = 1 << 20

    def __init__(self, front_end: LogMel, channels: int, network: NetworkSpec) -> None:
        super().__init__(front_end)
        widths, pool, stride = network.conv_channels, network.band_pool, network.band_stride
        self.channels, self.band_pool = channels, pool
        overhang = max(0, network.mel_stack - network.mel_stride) // 2
        stacking = Geometry(network.mel_stride, network.mel_stack, overhang)
        self.stem = _convolution(channels, widths[0], stacking, 2 * pool * stride + 1, stride)
        self.stages = nn.ModuleList(
            nn.ModuleList(
                _convolution(
                    wide if layer else narrow, wide, THREE_FRAMES, 3, gain=RESIDUAL_GAIN if layer else 1
                )
                for layer in range(network.conv_depth)
            )
            for narrow, wide in pairwise(widths)
        )
        stage = [*[THREE_FRAMES] * network.conv_depth, TWO_FRAMES]
        on_frames = Geometry.of_stack([stacking, *stage * len(self.stages)])
        self.geometry, self.margin = Geometry.of_stack([front_end.geometry, on_frames]), on_frames.padding
        # Blank bands above the highest let every pooling come out even.
        self.blank_bands = -(front_end.dim // channels) % (shrinking := pool * stride << len(self.stages))
        self.dim = (front_end.dim // channels + self.blank_bands) // shrinking * widths[-1]
        self.layers: nn.Module = nn.Identity()
        if network.encoder_layers:
            sizes = network.encoder_width, network.encoder_layers, network.latent_dim
            self.layers, self.dim = perceptron(self.dim, *sizes, network.has_norm), network.latent_dim

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        return cls(LogMel(spec.audio), spec.audio.channels, spec.network)

    def from_frames(self, frames: Tensor, counts: Tensor | None) -> Tensor:
        x = _mirrored(frames, counts, self.margin).unflatten(2, (self.channels, -1))
        x = _convolve(self.stem, F.pad(x, (0, self.blank_bands)).transpose(2, 3))
        x = relu(_max_pool(x, 1, self.band_pool) if self.band_pool > 1 else x)
        for stage in self.stages:
            first, *residual = stage.children()
            x = _convolve(first, x)
            for convolution in residual:
                x = x[:, 1:-1] + _convolve(convolution, x.relu())
            x = relu(_max_pool(x, 2, 2))
        return self.layers(x.flatten(2))


def _mirrored(frames: Tensor, counts: Tensor | None, margin: int) -> Tensor:
    """Extend each item by its own mirror image at both ends, so that even a short one gives a latent.

    Zeros would look like a sound that starts or stops there, and would need a mask in every layer.
    """
    items, length = frames.shape[:2]
    places = torch.arange(-margin, length + margin, device=frames.device).abs()
    last = places.new_full((items, 1), length - 1) if counts is None else counts.to(places)[:, None] - 1
    places = torch.minimum(places, 2 * last - places).clamp_min(0)
    return frames.gather(1, places[..., None].expand(-1, -1, frames.shape[2]))


def _convolution(
    inputs: int, outputs: int, time: Geometry, bands: int, stride: int = 1, gain: float = 1
) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, (time.receptive_field, bands), (time.hop, stride), (0, bands // 2))
    nn.init.normal_(layer.weight, std=gain * (2 / layer.weight[0].numel()) ** 0.5)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def _convolve(layer: nn.Module, x: Tensor) -> Tensor:
    """Of (batch, frames, bands, channels), which is the layout that CPUs and tensor cores are quickest in."""
    assert isinstance(layer, nn.Conv2d)
    weight = layer.weight.contiguous(memory_format=torch.channels_last)
    x = F.conv2d(x.permute(0, 3, 1, 2), weight, layer.bias, layer.stride, layer.padding)
    return x.permute(0, 2, 3, 1)


def _max_pool(x: Tensor, frames: int, bands: int) -> Tensor:
    return F.max_pool2d(x.permute(0, 3, 1, 2), (frames, bands)).permute(0, 2, 3, 1)
