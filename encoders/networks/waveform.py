"""Encoders: (batch, time, channels) and optional lengths -> latents (batch, frames, dim)."""

import torch
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.networks.activation import ReLU
from encoders.networks.convolution import convolve_narrow, convolve_wide
from encoders.networks.logmel import LogMel
from encoders.networks.norms import optional_norm

# The paper's kernels and strides, with the paddings that make 20,480 samples 128 frames.
WAVEFORM_LAYERS = (Geometry(5, 10, 3), Geometry(4, 8, 2), *[Geometry(2, 4, 1)] * 3)
# On a CPU, activations up to this many numbers stay in cache and in memory that is already mapped.
CPU_SLICE_NUMBERS = 1 << 22


def zero_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Set (batch, time, dim) to zero past each length, whatever was there."""
    if lengths is None:
        return x
    valid = torch.arange(x.shape[1], device=x.device) < lengths.to(x.device, non_blocking=True)[:, None]
    return torch.where(valid[..., None], x, 0)


def perceptron(inputs: int, width: int, layers: int, dim: int, norm: bool) -> nn.Sequential:
    network = nn.Sequential()
    for index in range(layers):
        network.extend([nn.Linear(width if index else inputs, width), optional_norm(width, norm), ReLU()])
    return network.extend([nn.Linear(width, dim), optional_norm(dim, norm)])


class WaveformEncoder(nn.Module):
    """Five strided convolutions, each followed by a per-frame norm and a ReLU."""

    def __init__(self, channels: int, dim: int, norm: bool) -> None:
        super().__init__()
        self.dim = dim
        self.geometry = Geometry.of_stack(WAVEFORM_LAYERS)
        self.convs = nn.ModuleList()
        for index, layer in enumerate(WAVEFORM_LAYERS):
            conv = nn.Conv1d(dim if index else channels, dim, layer.receptive_field, layer.hop, layer.padding)
            # torch's default biases are far larger than audio samples, and would drown them at first.
            # Zero biases are no better: on digital silence, each norm would multiply the gradient by 300.
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            nn.init.normal_(conv.get_parameter("bias"), std=0.01)
            self.convs.append(conv)
        self.norms = nn.ModuleList(optional_norm(dim, norm) for _ in WAVEFORM_LAYERS)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        if x.device.type != "cpu":
            return self._encode(x, lengths)
        rows = max(1, CPU_SLICE_NUMBERS * WAVEFORM_LAYERS[0].hop // (x.shape[1] * self.dim))
        slices = (slice(start, start + rows) for start in range(0, len(x), rows))
        return torch.cat([self._encode(x[s], None if lengths is None else lengths[s]) for s in slices])

    def _encode(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        factor = None
        for index, (layer, conv, norm) in enumerate(
            zip(WAVEFORM_LAYERS, self.convs, self.norms, strict=True)
        ):
            # A layer must see zeros past a short item's end, as it would if the item stood alone.
            x = zero_padding(x, lengths)
            weight, bias = conv.get_parameter("weight"), conv.get_parameter("bias")
            if index:
                x, factor = convolve_wide(x, weight, bias, layer, norm, factor), None
            else:
                x, factor = convolve_narrow(x, weight, bias, layer, norm)
            lengths = None if lengths is None else layer.frames(lengths)
        return x


class MelEncoder(nn.Module):
    """A multilayer perceptron on each stack of log-mel frames. With no padding, z cannot tell position."""

    def __init__(
        self, front_end: LogMel, dim: int, width: int, layers: int, stack: int, stride: int, norm: bool
    ) -> None:
        super().__init__()
        self.dim = dim
        self.front_end = front_end
        self.stacking = Geometry(stride, stack)
        self.geometry = Geometry.of_stack([front_end.geometry, self.stacking])
        self.layers = perceptron(stack * front_end.dim, width, layers, dim, norm)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.from_power(self.front_end.power(zero_padding(x, lengths)))

    def from_power(self, power: Tensor) -> Tensor:
        """Start from mel power (batch, frames, channels, bands), where training augments it."""
        frames = self.front_end.compress(power)
        stacks = frames.unfold(1, self.stacking.receptive_field, self.stacking.hop)
        return self.layers(stacks.transpose(2, 3).flatten(2))


class CustomEncoder(nn.Module):
    """Adapts a user's module, which takes the batch alone and has a `geometry` attribute."""

    def __init__(self, module: nn.Module, channels: int) -> None:
        super().__init__()
        geometry = getattr(module, "geometry", None)
        if not isinstance(geometry, Geometry):
            raise InputError("Give your encoder the attribute `geometry = encoders.Geometry(hop, field)`.")
        self.module = module.cpu()
        self.geometry = geometry
        frames, was_training = 7, module.training
        trial = torch.zeros(2, geometry.samples(frames), channels)
        with torch.no_grad():
            latent = module.eval()(trial)
        module.train(was_training)
        if latent.ndim != 3 or latent.shape[:2] != (2, frames):
            raise InputError(
                f"By {geometry}, your encoder should turn {tuple(trial.shape)} into (2, {frames}, dim), "
                f"but it gave {tuple(latent.shape)}."
            )
        self.dim: int = latent.shape[2]

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.module(zero_padding(x, lengths))


Encoder = WaveformEncoder | MelEncoder | CustomEncoder
