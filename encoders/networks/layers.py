"""Small pieces that several networks share."""

import torch
from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.activation import ReLU
from encoders.networks.norms import optional_norm


def zero_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Set (batch, time, dim) to zero past each length, whatever was there."""
    if lengths is None:
        return x
    valid = torch.arange(x.shape[1], device=x.device) < lengths.to(x.device, non_blocking=True)[:, None]
    return torch.where(valid[..., None], x, 0)


def perceptron(inputs: int, width: int, layers: int, dim: int, norm: bool) -> nn.Sequential:
    """Build so many hidden layers with a ReLU each, and a linear one of width `dim`."""
    network = nn.Sequential()
    for index in range(layers):
        network.extend([nn.Linear(width if index else inputs, width), optional_norm(width, norm), ReLU()])
    return network.extend([nn.Linear(width if layers else inputs, dim), optional_norm(dim, norm)])


def sliding_windows(x: Tensor, geometry: Geometry, axis: int = 1) -> Tensor:
    """Turn that axis into two: the windows, and the places within one.

    Unlike `unfold`, it exports to ONNX.
    """
    size, hop = geometry.receptive_field, geometry.hop
    starts = torch.arange((x.shape[axis] - size) // hop + 1) * hop
    return x[(slice(None),) * axis + (starts[:, None] + torch.arange(size),)]


def at_places(x: Tensor, places: Tensor) -> Tensor:
    """Interpolate x (batch, time, channels) at the fractional `places` (batch, time)."""
    places = places[..., None]
    below, above = (x.take_along_dim(index.long(), 1) for index in (places.floor(), places.ceil()))
    return below.lerp(above, places.frac().to(x.dtype))
