"""Adapters around a user's own encoder and context. Each tries its module once, to learn its width."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.networks.base import Context, Encoder
from encoders.networks.grid_context import orient, restore
from encoders.networks.layers import zero_padding
from encoders.networks.numerics import evaluating
from encoders.networks.patches import PatchEncoder
from encoders.spec import ImageSpec

TRIAL_FRAMES = 7


class CustomModules(NamedTuple):
    """Holds a user's own networks, where they replace ours."""

    encoder: nn.Module | None = None
    context: nn.Module | None = None


BUILT_IN = CustomModules()


class CustomEncoder(Encoder):
    """Adapts a module that maps (batch, time, channels) to (batch, frames, dim), and has a `geometry`."""

    def __init__(self, module: nn.Module, channels: int) -> None:
        super().__init__()
        geometry = getattr(module, "geometry", None)
        if not isinstance(geometry, Geometry):
            raise InputError("Give your encoder the attribute `geometry = encoders.Geometry(hop, field)`.")
        shape = (2, geometry.samples(TRIAL_FRAMES), channels)
        self.module, self.geometry = module, geometry
        self.dim = _output_width("encoder", module, shape, (2, TRIAL_FRAMES))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Call the user's module, with zeros past each length."""
        return self.module(zero_padding(x, lengths))


def custom_patch_encoder(module: nn.Module, image: ImageSpec) -> PatchEncoder:
    """Adapt a module that maps patches (n, channels, size, size) to (n, dim)."""
    if declared_geometry(module) != image.grid:
        raise InputError(f"This model's patches have {image.grid}, but your encoder has {module.geometry}.")
    shape = (2, image.channels, *[image.grid.receptive_field] * 2)
    return PatchEncoder(image, module, _output_width("encoder", module, shape, (2,)), standardises=False)


def declared_geometry(module: nn.Module) -> Geometry:
    """Give the grid of patches that a user's encoder of images declares."""
    geometry = getattr(module, "geometry", None)
    if not isinstance(geometry, Geometry) or geometry.padding:
        raise InputError(
            "Give your encoder the attribute `geometry = encoders.Geometry(stride, patch_size)`."
        )
    return geometry


class CustomContext(Context):
    """Adapts a module that maps latents (batch, frames, dim) to contexts, alone or first in a tuple.

    torch's recurrent layers carry their state. Of any other module no state is known, so the latents so
    far serve as one.
    """

    def __init__(self, module: nn.Module, latent_dim: int) -> None:
        super().__init__()
        if getattr(module, "batch_first", True) is False:
            raise InputError("Your context must take (batch, frames, dim). Give it batch_first=True.")
        self.module = module
        self.dim = _output_width("context", module, (2, TRIAL_FRAMES, latent_dim), (2, TRIAL_FRAMES))

    def forward(self, latent: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Give the contexts of these latents, and the next state."""
        if isinstance(self.module, nn.RNNBase):
            return self.module(latent, state)
        seen = latent if state is None else torch.cat([state, latent], dim=1)
        return _first(self.module(seen))[:, -latent.shape[1] :], seen


class CustomGridContext(Context):
    """Adapts a module on grids (batch, rows, cols, dim) that looks upwards. It serves every direction."""

    def __init__(self, module: nn.Module, latent_dim: int, side: int, directions: int) -> None:
        super().__init__()
        self.module, self.directions = module, directions
        self.dim = _output_width("context", module, (2, side, side, latent_dim), (2, side, side))

    def forward(self, latent: Tensor, unused: int = 0) -> Tensor:
        """Give the contexts of all directions side by side, as (batch, rows, cols, directions * dim)."""
        turns = range(self.directions)
        return torch.cat([restore(_first(self.module(orient(latent, each))), each) for each in turns], dim=3)


def untrained_copy(module: nn.Module) -> nn.Module:
    """Copy a user's module, and draw its weights afresh from torch's global generator."""
    fresh = copy.deepcopy(module).cpu()
    with torch.no_grad():
        # A weight that no `reset_parameters` covers keeps its scale, and loses what it has learned.
        for weight in fresh.parameters():
            weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view(weight.shape))
        for part in reversed(list(fresh.modules())):
            getattr(part, "reset_parameters", lambda: None)()
    return fresh


def _first(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple) else result


def _output_width(role: str, module: nn.Module, shape: tuple[int, ...], expected: tuple[int, ...]) -> int:
    wanted = f"Your {role} should turn {shape} into ({', '.join(map(str, expected))}, dim)"
    try:
        with torch.no_grad(), evaluating(module):
            result = module.cpu()(torch.zeros(shape))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{wanted}, but it failed: {error}") from error
    result = _first(result) if role == "context" else result
    if not isinstance(result, Tensor) or result.shape[:-1] != expected:
        raise InputError(
            f"{wanted}, but it gave {tuple(getattr(result, 'shape', ())) or type(result).__name__}."
        )
    return result.shape[-1]
