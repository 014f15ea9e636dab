"""Noise for a model of images."""

import torch
from torch import Tensor, nn

from cpc.modalities.bench import Bench
from cpc.modalities.settings import Settings
from encoders.models.output import Output
from encoders.networks.custom import declared_geometry


class ImageBench(Bench):
    """Noise is (items, height, width, 3) in 0..1."""

    is_grid, unit = True, "pixels"

    @staticmethod
    def settings_for(encoder: nn.Module, channels: int) -> Settings:
        grid = declared_geometry(encoder)
        size = grid.samples(grid.first_disjoint_step + 1)
        return {
            "image_size": size,
            "patch_size": grid.receptive_field,
            "patch_stride": grid.hop,
            "directions": 1,
        }

    def noise(self, items: int, frames: int, columns: int = 1) -> Tensor:
        height, width = map(self.geometry.samples, (frames, columns))
        return torch.rand(items, height, width, 3, generator=self.generator)

    def training_noise(self) -> Tensor:
        return self.noise(2, self.model.side, self.model.side)

    def portable_noise(self, items: int, frames: int) -> dict[str, Tensor]:
        return {"x": torch.rand(items, 3, *[self.model.image_size] * 2, generator=self.generator)}

    def latents(self, x: Tensor) -> Tensor:
        return self.model.latents(x)

    def whole_and_in_pieces(self) -> tuple[Output, list[Tensor]]:
        pixels = (255 * self.noise(2, 2, columns=2)).to(torch.uint8)
        pieces = [
            torch.cat([self.model.features(x, layer) for x in pixels.split(1)])
            for layer in ("latent", "context")
        ]
        return self.model(pixels.to(self.device).permute(0, 3, 1, 2) / 255), pieces
