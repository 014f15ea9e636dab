"""The image model that users hold: a patch encoder, a context network and their preprocessing."""

import os
from pathlib import Path
from typing import Any, Literal, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.io.image import centre_square, fit_short_side, image_from_array, read_image
from encoders.kinds import AUDIO_SUFFIXES, Layer
from encoders.models.output import Output, require_layer_and_pool
from encoders.networks.bidirectional import BidirectionalGrid
from encoders.networks.grid_context import GridContext
from encoders.networks.patches import PatchEncoder, cut_patches
from encoders.spec import ModelSpec

Pool = Literal["none", "mean", "2x2"]


def pool_grid(grid: Tensor, pool: Pool | None) -> Tensor:
    """(batch, rows, cols, dim) -> (batch, dim), or (batch, 4 * dim). An odd middle is in both halves."""
    if pool == "2x2":
        return F.adaptive_avg_pool2d(grid.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1).flatten(1)
    return grid.mean((1, 2)) if pool == "mean" else grid


class ImageModel(nn.Module):
    def __init__(self, spec: ModelSpec, custom_encoder: nn.Module | None = None) -> None:
        super().__init__()
        assert spec.image.image_size is not None
        self.spec, self.image_size = spec, spec.image.image_size
        self.encoder = PatchEncoder(spec.image, spec.network, custom_encoder)
        self.context = (BidirectionalGrid if spec.network.is_masked else GridContext)(
            self.encoder.dim, spec.network
        )
        self.geometry = self.encoder.geometry
        self.directions = spec.network.directions
        self.latent_dim = self.encoder.dim
        self.context_dim = self.directions * spec.network.context_dim

    def forward(self, x: Tensor, lengths: None = None) -> Output:
        """x is (batch, 3, height, width) in 0..1, of any size that holds a patch. One channel is grey."""
        side = self.geometry.receptive_field
        if (
            not isinstance(x, Tensor)
            or x.ndim != 4
            or x.shape[1] not in (1, 3)
            or min(x.shape[2:]) < side
            or not x.is_floating_point()
            or lengths is not None
        ):
            raise InputError(
                f"The model takes floats in 0..1 of shape (batch, 3, height, width), at least {side} pixels "
                f"each way, and no lengths; "
                f"not {getattr(x, 'dtype', type(x))} {tuple(getattr(x, 'shape', ()))}."
            )
        latent = self.latents(x.expand(-1, 3, -1, -1).permute(0, 2, 3, 1))
        return Output(latent, self.context(latent), torch.full((len(x),), latent.shape[1]))

    def embed(self, source: Any, *, layer: Layer = "context", pool: Pool | None = None) -> Tensor:
        """Features of a file, Pillow image or (height, width, channels) array: (rows, cols, dim), or pooled.

        The image is resized and cut to its central square. The result is on the CPU.
        """
        require_layer_and_pool(layer, pool, ("none", "mean", "2x2"))
        is_file = isinstance(source, str | os.PathLike)
        try:
            image = read_image(Path(source).expanduser()) if is_file else image_from_array(source)
        except InputError as error:
            name = os.fspath(source) if is_file else "the array"
            hint = " This model takes images." * (not is_file or Path(name).suffix.lower() in AUDIO_SUFFIXES)
            raise InputError(f"Cannot embed {name}: {error}.{hint}") from None
        pixels = centre_square(fit_short_side(image, self.spec.image.short_side), self.image_size)
        return self.features(torch.tensor(pixels)[None], layer, pool)[0]

    def stream(self, **_: Any) -> NoReturn:
        raise InputError("This model takes whole images, so it cannot stream. Call `embed` on each.")

    @torch.no_grad()
    def features(self, pixels: Tensor, layer: Layer, pool: Pool | None = None) -> Tensor:
        """One layer of `forward` for uint8 (batch, height, width, 3), on the CPU."""
        weight = next(self.parameters())
        latent = self.latents(pixels.to(weight.device).to(weight.dtype) / 255)
        return pool_grid(self.context(latent) if layer == "context" else latent, pool).cpu()

    def latents(self, images: Tensor) -> Tensor:
        """Of (batch, height, width, 3) in 0..1."""
        return self.encoder(cut_patches(images.to(next(self.parameters()).dtype), self.geometry))
