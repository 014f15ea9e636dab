"""The random parameters for a batch of images and each of their patches. augment.py applies them."""

from functools import partial

import numpy as np

from cpc.modalities.augmenter import Draws
from cpc.modalities.image.settings import ImageAugmentConfig
from encoders.geometry import Geometry
from encoders.networks.patches import LUMA
from encoders.spec import ImageSpec

# Pixels are row vectors, so these multiply from the right.
_IDENTITY = np.eye(3, dtype=np.float32)
_TO_GREY = np.outer(LUMA, np.ones(3)).astype(np.float32)
_CHROMA = _IDENTITY - _TO_GREY
_QUARTER_TURN = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]], np.float32) / np.float32(3**0.5)
# Turned about the grey axis, and then freed of the brightness that the turn gave it.
_TURNED_CHROMA = _QUARTER_TURN @ _CHROMA
TUNING_ZOOM, TUNING_LIGHT = 0.3, 0.2


def patches_of(spec: ImageSpec, whole: bool) -> tuple[Geometry, int]:
    """Give the grid that is cut, and the side of each view. `whole` makes one patch of all the cells."""
    assert spec.image_size is not None
    if not whole:
        return spec.grid, spec.view_side
    return Geometry(spec.image_size, spec.image_size), int(spec.grid.frames(spec.image_size)) * spec.view_side


def draw_for_images(
    config: ImageAugmentConfig, spec: ImageSpec, rng: np.random.Generator, batch: int, whole: bool = False
) -> Draws:
    """Draw the effects on a batch and on its patches. An effect that is off has no entry."""
    assert spec.image_size is not None
    draws, colour = Draws(), partial(_levels, spec.bands) if spec.is_measured else _colour
    if config.zoom or config.flip or spec.short_side > spec.image_size:
        draws["crop"] = _crop(config, spec.image_size, spec.short_side, _Dice(rng, batch))
    if config.image_jitter:
        draws["image_colour"] = mix = colour(_Dice(rng, batch), config.image_jitter, np.ones(batch), 0, 0, 0)
        # Contrast turns about mid-grey: the image's own mean would tell a context about its targets.
        mix[:, -1], mix[:, -2] = mix[:, -2] / 2, 0

    grid, size = patches_of(spec, whole)
    dice = _Dice(rng, batch * grid.frames(spec.image_size) ** 2)
    margin = round(size * config.patch_crop)
    moves = config.patch_shift or config.patch_flip or config.shear or config.rotate
    if margin or moves or config.patch_zoom or config.upend or size != grid.receptive_field:
        draws["warp"] = _warp(config, size, margin, dice)
    if margin:
        places = np.arange(size)
        inside = (places >= margin // 2) & (places < size - margin + margin // 2)
        draws["padded"] = ~(inside[:, None] & inside)
    if config.tone:
        draws |= _tone(config.tone, size, dice)
    if (config.colour_jitter and (config.jitter or config.hue)) or config.patch_grey or config.colour_drop:
        jittered = dice.chance(config.colour_jitter)
        draws["colour"] = colour(
            dice, config.jitter, jittered, config.hue, config.patch_grey, config.colour_drop
        )
    return draws


def draw_for_tuning(rng: np.random.Generator, batch: int, is_measured: bool) -> Draws:
    """Draw only a crop, and a picture's brightness, which leave a labelled image's class as it is."""
    share = 1 - TUNING_ZOOM * np.abs(rng.uniform(-1, 1, (batch, 1, 1)))
    crop = np.concatenate([share * np.eye(2), (1 - share) * rng.uniform(-1, 1, (batch, 2, 1))], 2)
    light = 1 + TUNING_LIGHT * rng.uniform(-1, 1, (batch, 1, 1))
    return {"crop": crop} if is_measured else {"crop": crop, "image_colour": light * np.eye(5, 3)}


class _Dice:
    """Every result has one value for each of `count` images or patches."""

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.rng, self.count = rng, count

    def uniform(self, low: float, high: float) -> np.ndarray:
        return low + (high - low) * self.rng.random(self.count, np.float32)

    def within(self, most: float) -> np.ndarray:
        return self.uniform(-most, most)

    def chance(self, probability: float) -> np.ndarray:
        return self.uniform(0, 1) < probability

    def below(self, limit: int | np.ndarray) -> np.ndarray:
        return self.rng.integers(limit, size=self.count)


def _crop(config: ImageAugmentConfig, size: int, side: int, dice: _Dice) -> np.ndarray:
    """(batch, 2, 3) affine maps. Corners lie on whole pixels, so a crop that is not zoomed is exact."""
    crop = np.rint(size / (1 + config.zoom) ** dice.uniform(0, 1)).astype(int).clip(1)
    affine = np.zeros((dice.count, 2, 3), np.float32)
    affine[:, 0, 0], affine[:, 1, 1] = np.where(dice.chance(config.flip), -crop, crop), crop
    for axis in (0, 1):
        affine[:, axis, 2] = 2 * dice.below(side - crop + 1) + crop - side
    return affine / side


def _warp(config: ImageAugmentConfig, size: int, margin: int, dice: _Dice) -> np.ndarray:
    """(patches, 2, 3) affine maps."""
    angle, affine = np.radians(dice.within(config.rotate)), np.empty((dice.count, 2, 3), np.float32)
    affine[:, 0, 0] = affine[:, 1, 1] = np.cos(angle)
    affine[:, 0, 1] = dice.within(config.shear) - np.sin(angle)
    affine[:, 1, 0] = dice.within(config.shear) + np.sin(angle)
    affine[dice.chance(config.patch_flip), :, 0] *= -1
    for axis in (0, 1):
        affine[:, axis, 2] = 2 * (dice.below(margin + 1) - margin // 2) / size + 2 * dice.within(
            config.patch_shift
        )
    if config.upend:
        affine[dice.chance(config.upend), :, 1] *= -1
    if config.patch_zoom:
        share = dice.uniform(1 / (1 + config.patch_zoom), 1)
        affine[:, :, :2] *= share[:, None, None]
        for axis in (0, 1):
            affine[:, axis, 2] += (1 - share) * dice.within(1)
    return affine


def _colour(
    dice: _Dice, strength: float, jittered: np.ndarray, hue: float, grey: float, drop: float
) -> np.ndarray:
    """(count, 5, 3): the new colour as a mix of red, green, blue, the mean of the whole patch, and 1."""
    brightness, contrast, saturation = (1 + dice.within(strength) * jittered for _ in range(3))
    saturation, angle = saturation * ~dice.chance(grey), 2 * np.pi * dice.within(hue) * jittered
    shares = np.stack([np.ones_like(angle), saturation * np.cos(angle), saturation * np.sin(angle)], axis=1)
    bases = np.stack([_TO_GREY, _CHROMA, _TURNED_CHROMA]).reshape(3, 9)
    mix = np.zeros((dice.count, 5, 3), np.float32)
    mix[:, :3] = np.einsum("nb,bm->nm", shares * (brightness * contrast)[:, None], bases).reshape(-1, 3, 3)
    mix[:, 3] = (brightness * (1 - contrast))[:, None]
    if drop:
        dropped = dice.chance(drop)[:, None] & (np.arange(3) != dice.below(3)[:, None])
        mix *= ~dropped[:, None]
        mix[:, 4] = 0.5 * dropped
    return mix


def _levels(
    bands: int, dice: _Dice, strength: float, jittered: np.ndarray, _hue: float, _grey: float, drop: float
) -> np.ndarray:
    """(count, 3, bands): each new band as a mix of itself, its mean over the patch, and 1."""
    brightness, contrast = ((1 + dice.within(strength) * jittered)[:, None] for _ in range(2))
    # In place of saturation and hue, each band has a gain of its own.
    gains = brightness * (1 + strength / 2 * jittered[:, None] * dice.rng.uniform(-1, 1, (dice.count, bands)))
    kept = ~dice.chance(drop)[:, None] | (np.arange(bands) == dice.below(bands)[:, None])
    return np.stack([gains * contrast * kept, gains * (1 - contrast) * kept, 0.5 * ~kept], 1).astype(
        np.float32
    )


def _tone(probability: float, size: int, dice: _Dice) -> Draws:
    """AutoAugment's operations on values. Where one is not drawn, its parameter changes nothing."""
    side = (1 + dice.below(max(1, size // 3))) * dice.chance(probability)
    corners = np.stack([dice.below(size - side + 1) for _ in range(2)], axis=1)
    solarise = np.where(dice.chance(probability), dice.uniform(0, 1), 2)
    return {
        "sharpen": dice.within(0.9) * dice.chance(probability),
        "autocontrast": dice.chance(probability),
        "equalise": dice.chance(probability),
        "posterise_step": np.where(dice.chance(probability), 2.0 ** (1 + dice.below(4)), 0),
        # Inverting is solarising from below zero.
        "solarise_from": np.where(dice.chance(probability), -1, solarise),
        "cutout": np.stack([corners, corners + side[:, None]], axis=1),
    }
