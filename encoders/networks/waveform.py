"""The paper's audio encoder: strided convolutions on the waveform."""

from typing import Self, cast

import torch
from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.base import Encoder
from encoders.networks.convolution import convolve_narrow, convolve_wide
from encoders.networks.layers import zero_padding
from encoders.networks.norms import optional_norm
from encoders.spec import ModelSpec

# The paper's kernels and strides, with the paddings that make 20,480 samples 128 frames.
WAVEFORM_LAYERS = (Geometry(5, 10, 3), Geometry(4, 8, 2), *[Geometry(2, 4, 1)] * 3)
# On a CPU, activations up to this many numbers stay in cache and in memory that is already mapped.
CPU_SLICE_NUMBERS = 1 << 22


class WaveformEncoder(Encoder):
    """Applies five strided convolutions, each followed by a per-frame norm and a ReLU."""

    # Activations are then small enough for the allocator to reuse.
    cpu_chunk_samples = 1 << 17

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

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        return cls(spec.audio.channels, spec.network.latent_dim, spec.network.has_norm)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map waveforms (batch, time, channels) to latents (batch, frames, dim)."""
        if x.device.type != "cpu":
            return self._encode(x, lengths)
        rows = max(1, CPU_SLICE_NUMBERS * WAVEFORM_LAYERS[0].hop // (x.shape[1] * self.dim))
        slices = (slice(start, start + rows) for start in range(0, len(x), rows))
        return torch.cat([self._encode(x[s], None if lengths is None else lengths[s]) for s in slices])

    def portable(self, x: Tensor, lengths: Tensor) -> Tensor:
        for layer, conv, norm in zip(WAVEFORM_LAYERS, self.convs, self.norms, strict=True):
            x = norm(conv(zero_padding(x, lengths).transpose(1, 2)).transpose(1, 2)).relu()
            lengths = layer.frames(lengths)
        return x

    def _encode(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        for index, (layer, conv, norm) in enumerate(
            zip(WAVEFORM_LAYERS, self.convs, self.norms, strict=True)
        ):
            # A layer must see zeros past a short item's end, as it would if the item stood alone.
            x = (convolve_wide if index else convolve_narrow)(
                zero_padding(x, lengths), cast(nn.Conv1d, conv), layer, norm
            )
            lengths = None if lengths is None else layer.frames(lengths)
        return x
