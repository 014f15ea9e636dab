"""Mild augmentation of whole labelled items, for fine-tuning."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.data.config import SeriesAugmentConfig
from cpc.modalities.series.augment import axis_groups, draw_variation, find_axes, vary
from cpc.training.staging import as_tensors
from encoders.models.build import Model
from encoders.models.image import ImageModel
from encoders.models.series import SeriesModel
from encoders.models.tokens import TokenModel
from encoders.networks.token_encoders import UNKNOWN

ZOOM, LIGHT, GAIN_DB, NOISE, CROP, DROPPED_TOKENS = 0.3, 0.2, 6, 0.1, 0.15, 0.1
SERIES = SeriesAugmentConfig(scale=0.1, signal_jitter=0.05, turn=15)


def augmented(model: Model, x: Tensor, lengths: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Nothing is mirrored or reversed, which may change a label."""

    def spread(*shape: int) -> Tensor:
        return torch.from_numpy(rng.uniform(-1, 1, (len(x), *shape))).float()

    if isinstance(model, ImageModel):
        share = 1 - ZOOM * spread(1, 1).abs()
        places = torch.cat([share * torch.eye(2), (1 - share) * spread(2, 1)], 2)
        images = x.permute(0, 3, 1, 2)
        grid = F.affine_grid(places, list(images.shape), align_corners=False)
        images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return (images.permute(0, 2, 3, 1) * (1 + LIGHT * spread(1, 1, 1))).clamp(0, 1), lengths
    if isinstance(model, TokenModel):
        if not model.is_lexinvariant:
            x = x.masked_fill(torch.from_numpy(rng.random(x.shape) < DROPPED_TOKENS) & (x > 0), UNKNOWN)
        return x, lengths
    if isinstance(model, SeriesModel):
        mean, deviation = model.encoder.scaler.mean.cpu(), model.encoder.scaler.deviation.cpu()
        groups = axis_groups(model.signals, find_axes(model.signals, (), deviation.numpy()))
        x = vary(x, mean, deviation, as_tensors(draw_variation(SERIES, groups, x.shape, rng)))
    else:
        level = (x.square().sum((1, 2)) / lengths).sqrt()[:, None, None] * NOISE * spread(1, 1).abs()
        noise = torch.from_numpy(rng.standard_normal(x.shape, np.float32))
        x = (x + level * noise) * 10 ** (GAIN_DB * spread(1, 1) / 20)
    skipped = (CROP * spread().abs() * (lengths - model.geometry.min_samples)).long()
    return torch.stack(
        [row.roll(-int(count), 0) for row, count in zip(x, skipped, strict=True)]
    ), lengths - skipped
