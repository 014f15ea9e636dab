"""Noise for a model of images."""

import torch
from torch import Tensor, nn

from cpc.modalities.bench import Bench
from cpc.modalities.settings import Settings
from encoders.models.output import Output
from encoders.networks.custom import declared_geometry


class ImageBench(Bench):
    """Noise is (items, height, width, bands) in 0..1."""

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
        return torch.rand(items, height, width, self.model.spec.image.bands, generator=self.generator)

    def training_noise(self) -> Tensor:
        return self.noise(2, self.model.side, self.model.side)

    def portable_noise(self, items: int, frames: int) -> dict[str, Tensor]:
        shape = (items, self.model.spec.image.bands, *[self.model.image_size] * 2)
        return {"x": self._in_own_units(torch.rand(shape, generator=self.generator))}

    def _in_own_units(self, x: Tensor) -> Tensor:
        """(items, bands, height, width), as `forward` takes it."""
        low, high = torch.tensor(self.model.spec.image.band_ranges or (0, 1)).view(-1, 2, 1, 1).unbind(1)
        return low + x * (high - low)

    def latents(self, x: Tensor) -> Tensor:
        return self.model.patch_latents(x)

    def whole_and_in_pieces(self) -> tuple[Output, list[Tensor]]:
        pixels = (255 * self.noise(2, 2, columns=2)).to(torch.uint8)
        x = self._in_own_units(pixels.permute(0, 3, 1, 2) / 255)
        pixels = x.permute(0, 2, 3, 1) if self.model.spec.image.is_measured else pixels
        pieces = [
            torch.cat([self.model.features(one, layer) for one in pixels.split(1)])
            for layer in ("latent", "context")
        ]
        return self.model(x.to(self.device)), pieces
