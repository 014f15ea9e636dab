"""A pretrained model of images as the encoder of patches."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.pretrained_encoder import Pieces
from encoders.errors import InputError
from encoders.pretrained.image import Timm
from encoders.spec import ModelSpec


class Patches(Pieces):
    """A latent is the model's own vector of a patch, which it takes for a small image."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, pretrained: Any, spec: ModelSpec) -> None:
        super().__init__(pretrained, spec)
        if spec.image.grey or spec.image.pixels == "measured":
            raise InputError(f"{pretrained.name} takes colours. Leave --grey and --pixels out.")
        self.settings = {"image_size": pretrained.image_size}
        self.geometry = replace(spec.image, image_size=pretrained.image_size).grid
        for name, values in zip(("mean", "deviation"), pretrained.scaling, strict=True):
            self.register_buffer(
                name, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1), persistent=False
            )
        if isinstance(pretrained, Timm):
            pretrained.net.to(memory_format=torch.channels_last)

    def forward(self, patches: Tensor) -> Tensor:
        """Map (n, 3, size, size) in 0..1 to latents (n, dim)."""
        model, x = self.pretrained, (patches - self.mean) / self.deviation
        x = F.interpolate(x, model.image_size, mode="bilinear") if model.has_fixed_size else x
        grid, class_token = model.run_stages(model.net, x)[-1]
        return grid.mean((1, 2)) if class_token is None else class_token
