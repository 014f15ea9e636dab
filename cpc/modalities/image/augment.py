"""Batched augmentation of images and their patches on the training device. No loop runs over patches.

Every effect is applied to every patch, with parameters from draws.py. A patch is only
ever resampled from its own pixels, so its effects cannot carry a target into its context.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.image.draws import patches_of
from encoders.io.image import centre_square
from encoders.networks.patches import cut_patches, to_unit
from encoders.spec import ImageSpec

MID_GREY = 0.5


def augmented_patches(
    pixels: Tensor, spec: ImageSpec, draws: Mapping[str, Tensor], whole: bool = False
) -> Tensor:
    """Turn squares (batch, side, side, bands) into (batch, rows, cols, view, view, bands) in 0..1."""
    grid, side = patches_of(spec, whole)
    if side < grid.receptive_field and not {"crop", "image_colour"} & set(draws):
        # The same as below, with fewer passes over the large patches.
        patches = cut_patches(pixels, grid)
        x = to_unit(_resample(patches.flatten(0, 2).float(), draws["warp"], side), spec)
        draws = {name: draw for name, draw in draws.items() if name != "warp"}
    else:
        patches = cut_patches(augment_images(pixels, spec, draws), grid)
        x = patches.flatten(0, 2)
    return augment_patches(x, draws, side).unflatten(0, patches.shape[:3])


def augment_images(pixels: Tensor, spec: ImageSpec, draws: Mapping[str, Tensor]) -> Tensor:
    """Turn squares (batch, side, side, bands) into (batch, size, size, bands) in 0..1."""
    assert spec.image_size is not None
    images, size = to_unit(pixels.float(), spec), spec.image_size
    images = _resample(images, draws["crop"], size) if "crop" in draws else centre_square(images, size)
    return _recolour(images, draws["image_colour"]) if "image_colour" in draws else images


def augment_patches(x: Tensor, draws: Mapping[str, Tensor], side: int | None = None) -> Tensor:
    """Augment each of the patches (n, size, size, bands) in 0..1. Their warp also resizes them to `side`."""
    if "warp" in draws:
        x = _resample(x, draws["warp"], side or x.shape[1])
    if "sharpen" in draws:
        x = _change_tone(x, draws)
    if "colour" in draws:
        x = _recolour(x, draws["colour"])
    if "padded" in draws:
        x = x.masked_fill(draws["padded"][..., None], MID_GREY)
    return x.contiguous()


def _resample(x: Tensor, affine: Tensor, size: int) -> Tensor:
    centres = (2 * torch.arange(size, device=x.device) + 1) / size - 1
    across = torch.addcmul(affine[:, None, :, 2], affine[:, None, :, 0], centres[:, None])
    grid = across[:, None] + (affine[:, None, :, 1] * centres[:, None])[:, :, None]
    moved = F.grid_sample(x.permute(0, 3, 1, 2), grid, padding_mode="reflection", align_corners=False)
    return moved.permute(0, 2, 3, 1)


def _recolour(x: Tensor, mix: Tensor) -> Tensor:
    flat = x.flatten(1, 2)
    if mix.shape[1] == 3:  # Measured bands are not mixed, nor cut off at 0 and 1.
        gain, share, constant = mix.split(1, 1)
        return torch.addcmul(share * flat.mean(1, keepdim=True) + constant, flat, gain).view(x.shape)
    offset = torch.addcmul(mix[:, 4:], mix[:, 3:4], flat.mean((1, 2), keepdim=True))
    return torch.baddbmm(offset, flat, mix[:, :3]).clamp_(0, 1).view(x.shape)


def _change_tone(x: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
    def each(name: str) -> Tensor:
        return draws[name][:, None, None]

    planes = x.permute(0, 3, 1, 2).contiguous()
    edged = F.pad(planes, (1, 1, 1, 1), mode="replicate")
    rows = edged[:, :, :-2] + edged[:, :, 1:-1] + edged[:, :, 2:]
    blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    values = torch.addcmul(planes, planes - blurred, each("sharpen")[..., None]).clamp_(0, 1).flatten(2)

    low, high = values.amin(2, keepdim=True), values.amax(2, keepdim=True)
    stretched = each("autocontrast") & (high - low > 1 / 255)
    values = (values - low * stretched) / torch.where(stretched, high - low, 1)
    values = torch.where(each("equalise"), _equalised(values), values)
    step = each("posterise_step")
    values = torch.where(
        step > 0, ((values * 255).round() / step.clamp_min(1)).floor() * (step / 255), values
    )
    values = torch.where(values >= each("solarise_from"), 1 - values, values)

    places, (start, end) = torch.arange(x.shape[1], device=x.device), draws["cutout"][..., None].unbind(1)
    in_rows, in_columns = ((places >= start) & (places < end)).unbind(1)
    cut = in_rows[:, None, :, None] & in_columns[:, None, None, :]
    return values.view_as(planes).masked_fill_(cut, MID_GREY).permute(0, 2, 3, 1)


def _equalised(values: Tensor) -> Tensor:
    """Each of (..., pixels) becomes its mid-rank among them, as a share."""
    levels = (values * 255).round().long().clamp_(0, 255)
    counts = values.new_zeros(*values.shape[:-1], 256).scatter_add_(-1, levels, torch.ones_like(values))
    return (counts.cumsum(-1).gather(-1, levels) - counts.gather(-1, levels) / 2) / values.shape[-1]
