"""The image model that users hold: a patch encoder, a context network and their preprocessing."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from encoders.errors import InputError
from encoders.io.image import centre_square, model_pixels
from encoders.io.image_files import open_array, open_image
from encoders.kinds import AUDIO_SUFFIXES, Layer
from encoders.messages import counted
from encoders.models.backbone import Backbone, unit_images
from encoders.models.base import Model
from encoders.models.output import Output
from encoders.models.pooling import pool_grid
from encoders.networks.custom import CustomGridContext, CustomModules, custom_patch_encoder
from encoders.networks.layers import sliding_windows
from encoders.networks.patches import PatchEncoder, TrunkEncoder, cut_patches, to_unit
from encoders.spec import ModelSpec


class ImageModel(Model):
    """This is a model of images.

    It resizes them, cuts them into a grid of patches, and encodes each patch. A convolutional encoder that
    was trained on cells runs over the whole image instead, and its maps are averaged in each cell.
    """

    pools: tuple[str, ...] = ("none", "mean", "2x2")

    def __init__(self, spec: ModelSpec, custom: CustomModules) -> None:
        super().__init__(spec, custom)
        assert spec.image.image_size is not None
        self.image_size, self.geometry = spec.image.image_size, spec.image.grid
        self.directions, self.side = spec.network.directions, int(self.geometry.frames(self.image_size))
        if custom.encoder is None:
            net = self._built_in_encoder().to(memory_format=torch.channels_last)
            encoder = (
                TrunkEncoder(spec.image, net, spec.network.is_of_cells)
                if spec.rows()[0].is_trunk
                else PatchEncoder(spec.image, net, net.dim, standardises=True)
            )
        else:
            encoder = custom_patch_encoder(custom.encoder, spec.image)
        self._stack(encoder, partial(CustomGridContext, side=self.side, directions=self.directions))
        self.runs_whole = spec.network.is_of_cells and isinstance(encoder, TrunkEncoder)
        if self.runs_whole:
            self.max_default_features = 4096

    def forward(self, x: Tensor, lengths: None = None) -> Output:
        """Compute the latents and contexts of a batch, with a gradient.

        x is (batch, 3, height, width) in 0..1, of any size that holds a patch. One channel is grey. A model
        of measurements takes its own number of bands, in the files' own units.
        """
        return self._output(
            self.latents(unit_images(x, self.spec.image, self.geometry.receptive_field, lengths))
        )

    def backbone(self) -> Backbone:
        """Give the encoder as a module that maps images of any size to a feature map for each stage.

        Its `channels` and `strides` give each map's width, and the pixels between its places.

            maps = model.backbone()(images)  # Each is (batch, channels, rows, cols).
        """
        self.require_own("backbone()")
        return Backbone(self.encoder, self.spec)

    def _output(self, latent: Tensor) -> Output:
        return Output(latent, self.context(latent), torch.full((len(latent),), latent.shape[1]))

    def embed(self, source: Any, *, layer: Layer | int = "context", pool: str | None = None) -> Tensor:
        """Compute the features of a file, a Pillow image or a (height, width, channels) array.

        The image is resized and cut to its central square. The result is on the CPU. It is
        (rows, cols, dim), or one vector with a `pool` of "mean" or "2x2".

            vector = model.embed("photo.jpg", layer="latent", pool="2x2")  # (4 * model.latent_dim,)
        """
        self.require_pool(pool)
        layer = self.choose_layer(layer)
        pixels = self.read(source, self.spec.image.short_side)
        return self.features(torch.tensor(centre_square(pixels, self.image_size))[None], layer, pool)[0]

    def read(self, source: Any, short_side: int) -> np.ndarray:
        """Resize anything that `embed` takes to (height, width, bands)."""
        is_file = isinstance(source, str | os.PathLike)
        try:
            opened = open_image(Path(source).expanduser()) if is_file else open_array(source)
            return model_pixels(opened, short_side, self.spec.image)
        except InputError as error:
            name = os.fspath(source) if is_file else "the array"
            hint = " This model takes images." * (not is_file or Path(name).suffix.lower() in AUDIO_SUFFIXES)
            raise InputError(f"Cannot embed {name}: {error.with_flags}.{hint}") from None

    def stream(self, **_: Any) -> NoReturn:
        """Refuse, because images do not arrive in chunks."""
        raise InputError("This model takes whole images, so it cannot stream. Call `embed` on each.")

    def features(self, pixels: Tensor, layer: Layer, pool: str | None = None) -> Tensor:
        """Compute one layer of `forward` for a batch of `model_pixels`. The result is on the CPU."""
        return self.several_features(pixels, [(layer, pool)])[0]

    @torch.no_grad()
    def several_features(self, pixels: Tensor, wanted: Sequence[tuple[Layer, str | None]]) -> list[Tensor]:
        """Compute `features` for several pairs of a layer and a pooling, in one pass."""
        weight = next(self.parameters())
        x = pixels.to(weight.device)
        x = to_unit(x if x.is_floating_point() else x.to(weight.dtype), self.spec.image)
        return [each.cpu() for each in self._pooled(x.to(weight.dtype), wanted)]

    def pooled(self, x: Tensor, lengths: Tensor | None, layer: Layer, pool: str | None) -> Tensor:
        return self._pooled(x, [(layer, pool)])[0]

    def _pooled(self, x: Tensor, wanted: Sequence[tuple[Layer, str | None]]) -> list[Tensor]:
        grids = {"latent": self.latents(x)}
        if any(layer == "context" for layer, _ in wanted):
            grids["context"] = self.context(grids["latent"])
        return [pool_grid(grids[layer], pool) for layer, pool in wanted]

    def latents(self, images: Tensor) -> Tensor:
        """Encode images (batch, height, width, bands) in 0..1 as (batch, rows, cols, latent_dim)."""
        if self.runs_whole and isinstance(self.encoder, TrunkEncoder):
            return self.encoder.whole(images.to(next(self.parameters()).dtype))
        return self.patch_latents(images)

    def patch_latents(self, images: Tensor) -> Tensor:
        """Compute `latents` as training does, where each sees its own patch alone."""
        return self.encoder(cut_patches(images.to(next(self.parameters()).dtype), self.geometry))

    @property
    def default_layer(self) -> Layer:
        # A causal context has seen only part of an image, where a bidirectional one is a ViT's output.
        return "context" if self.spec.network.objective == "masked" else "latent"

    def default_pool(self, layer: Layer) -> str:
        return "2x2" if 4 * self.width(layer) <= self.max_default_features else "mean"

    def latent_shape(self, samples: int) -> tuple[int, ...]:
        return self.side, self.side

    def count_frames(self, lengths: np.ndarray) -> np.ndarray:
        return np.full(len(lengths), self.side)

    def summarise(
        self, latent: Tensor, frames: Tensor, hidden: Tensor | None = None, unused: int = 0
    ) -> Tensor:
        return self.context(latent, hidden) if self.spec.network.is_masked else self.context(latent, unused)

    def undelayed(self, x: Tensor, lengths: Tensor) -> Output:
        return self._output(self.patch_latents(to_unit(centre_square(x, self.image_size), self.spec.image)))

    def portable(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self.runs_whole:
            return self(inputs[0])[:2]
        patches = sliding_windows(sliding_windows(inputs[0], self.geometry, axis=3), self.geometry, axis=2)
        patches, image = patches.permute(0, 2, 4, 3, 5, 1), self.spec.image
        latent = self.encoder(to_unit(patches, image) if image.is_measured else patches)
        return latent, self.context(latent)

    def portable_pooled(self, x: Tensor, layer: Layer, pool: str) -> Tensor:
        return pool_grid(self.portable(x)[layer == "context"], pool)

    def input_facts(self) -> dict[str, object]:
        return {"image_size": self.image_size, "short_side": self.spec.image.short_side}

    def card(self, quote: Callable[[str], str]) -> dict[str, str]:
        image = self.spec.image
        what = f"Images of {counted(image.bands, 'measured band')}" if image.is_measured else "Images"
        return {
            "Input": f"{what}, resized and cut to {self.image_size} pixels",
            "Grid": f"{self.side}x{self.side} patches of {self.geometry.receptive_field} pixels",
        }
