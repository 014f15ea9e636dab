"""The models again, in operations that ONNX has, and with no loop or branch on a length."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from encoders.models.image import ImageModel
from encoders.models.sequence import SequenceModel
from encoders.networks.bidirectional import BidirectionalContext
from encoders.networks.causal_transformer import TransformerContext
from encoders.networks.logmel import POWER_FLOOR, LogMel
from encoders.networks.series_encoder import SeriesEncoder
from encoders.networks.waveform import WAVEFORM_LAYERS, MelEncoder, WaveformEncoder, zero_padding

# Where ONNX keeps each of torch's gates.
GATE_ORDER = {"GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}
ATTENTION_BLOCK = 128


def _windows(x: Tensor, size: int, hop: int, axis: int = 1) -> Tensor:
    """That axis becomes two: the windows, and the places within one."""
    starts = torch.arange((x.shape[axis] - size) // hop + 1) * hop
    return x[(slice(None),) * axis + (starts[:, None] + torch.arange(size),)]


class PortableSequence(nn.Module):
    def __init__(self, model: SequenceModel) -> None:
        super().__init__()
        self.model = model
        self.fourier = (
            _fourier_matrix(model.encoder.front_end) if isinstance(model.encoder, MelEncoder) else None
        )

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        encoder, context, geometry = self.model.encoder, self.model.context, self.model.geometry
        if isinstance(encoder, MelEncoder):
            latent = self._mel(encoder, zero_padding(x, lengths))
        elif isinstance(encoder, WaveformEncoder):
            latent = _waveform(encoder, x, lengths)
        elif isinstance(encoder, SeriesEncoder):
            size, hop = encoder.geometry.receptive_field, encoder.geometry.hop
            latent = encoder.from_frames(
                *(_windows(each, size, hop).transpose(2, 3) for each in encoder.scaler(x))
            )
        else:
            latent = encoder(zero_padding(x, lengths))
        if isinstance(context, BidirectionalContext):
            summary = context.at_once(latent, geometry.frames(lengths))
        elif isinstance(context, TransformerContext):
            summary = _attend(context, latent)
        else:
            summary = _recur(context.rnn, latent)
        delay = self.model.spec.network.context_delay
        kept, frames = torch.arange(latent.shape[1] - delay), geometry.frames(lengths)
        return zero_padding(latent[:, kept], frames), zero_padding(summary[:, kept + delay], frames), frames

    def _mel(self, encoder: MelEncoder, x: Tensor) -> Tensor:
        assert self.fourier is not None
        mel, stacking = encoder.front_end, encoder.stacking
        frames = _windows(x.transpose(1, 2), mel.geometry.receptive_field, mel.geometry.hop, axis=2)
        real, imaginary = (frames @ self.fourier).transpose(1, 2).square().chunk(2, dim=3)
        # The exporter's optimiser takes so small a scalar for zero and drops it, but it keeps a vector.
        power = (real + imaginary) @ mel.filters + torch.full_like(mel.filters[0], POWER_FLOOR)
        logs = (power.log().flatten(2) - mel.mean) / mel.deviation
        return encoder.layers(_windows(logs, stacking.receptive_field, stacking.hop).flatten(2))


def _fourier_matrix(mel: LogMel) -> Tensor:
    """(samples, 2 * bins), with the window. Few runtimes have a Fourier transform, but all have a product."""
    turns = torch.arange(len(mel.window))[:, None] * torch.arange(mel.fft_size // 2 + 1) % mel.fft_size
    angles = turns.double() * (2 * math.pi / mel.fft_size)
    return (mel.window[:, None] * torch.cat([angles.cos(), angles.sin()], dim=1)).float()


def _waveform(encoder: WaveformEncoder, x: Tensor, lengths: Tensor) -> Tensor:
    for layer, conv, norm in zip(WAVEFORM_LAYERS, encoder.convs, encoder.norms, strict=True):
        x = norm(conv(zero_padding(x, lengths).transpose(1, 2)).transpose(1, 2)).relu()
        lengths = layer.frames(lengths)
    return x


def _recur(rnn: nn.RNNBase, latent: Tensor) -> Tensor:
    """As ONNX's own operator. Traced, torch's would be unrolled to one length."""
    x, order, size = latent.transpose(0, 1), GATE_ORDER[rnn.mode], rnn.hidden_size
    for layer in range(rnn.num_layers):
        inputs, hidden, *biases = (
            torch.cat([getattr(rnn, f"{name}_l{layer}")[gate * size : (gate + 1) * size] for gate in order])[
                None
            ]
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        options: dict[str, Any] = {"hidden_size": size} | (
            {"linear_before_reset": 1} if rnn.mode == "GRU" else {}
        )
        shape = (x.shape[0], 1, x.shape[1], size)
        x = torch.onnx.ops.symbolic(
            rnn.mode, (x, inputs, hidden, torch.cat(biases, 1)), options, dtype=x.dtype, shape=shape
        )[:, 0]
    return x.transpose(0, 1)


def _attend(context: TransformerContext, latent: Tensor) -> Tensor:
    """In blocks that each start with the frames that their field needs, so that memory is linear."""
    frames, before = latent.shape[1], context.field - 1
    size = max(ATTENTION_BLOCK, before)
    # One block to spare, because the exporter would fix a count that might be 1.
    places = torch.arange(frames // size + 2)[:, None] * size + torch.arange(-before, size)
    x = context.project(latent)[:, places.clamp_min(0).minimum(torch.full((), frames - 1))]
    is_padding = (places[:, None, None] < 0) & (places[:, None, :, None] >= 0)
    mask = context.mask(before + size, 0).masked_fill(is_padding, -torch.inf)
    mask, blocks = mask[None].expand(latent.shape[0], -1, -1, -1, -1).flatten(0, 1), x.flatten(0, 1)
    for block in context.blocks:
        blocks, _ = block(blocks, mask)
    wanted = torch.arange(frames)
    return context.norm(blocks.reshape(x.shape)[:, wanted // size, wanted % size + before])


class PortableImage(nn.Module):
    def __init__(self, model: ImageModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        size, hop = self.model.geometry.receptive_field, self.model.geometry.hop
        patches = _windows(_windows(x, size, hop, axis=3), size, hop, axis=2)
        latent = self.model.encoder(patches.permute(0, 2, 4, 3, 5, 1))
        return latent, self.model.context(latent)
