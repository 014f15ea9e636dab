"""The settings that follow the images, and the views that they lead to."""

import logging

import numpy as np
import pytest
import torch
from helpers import TINY_CELLS

import cpc
from cpc.data.batch import as_tensors
from cpc.modalities.image.augment import augment_images, augment_patches, augmented_patches
from cpc.modalities.image.draws import draw_for_images
from cpc.modalities.image.settings import ImageAugmentConfig
from cpc.modalities.image.survey import finer_share, has_natural_up
from cpc.training.setup import set_up
from encoders.networks.patches import cut_patches
from encoders.spec import ImageSpec


def noise(count, side=16, bands=3):
    return np.random.default_rng(0).integers(200, size=(count, side, side, bands), dtype=np.uint8)


def under_a_sky(images):
    images[:, : images.shape[1] // 4] += 12
    return images


def grating(side, cycles):
    return torch.cos(2 * torch.pi * cycles * torch.arange(side) / side).expand(side, side)


@pytest.mark.parametrize(
    ("side", "cycles", "size", "view"),
    [
        (12, 3, 32, 16),
        (40, 15, 32, 16),
        (64, 3, 64, 16),
        (96, 3, 96, 32),
        (150, 70, 128, 32),
        (500, 50, 128, 32),
        (200, 80, 192, 48),
        (500, 80, 256, 64),
    ],
)
def test_the_size_follows_the_images_and_their_detail(caplog, side, cycles, size, view):
    caplog.set_level(logging.INFO, "cpc")
    images = noise(12, side) // 20 + (100 + 100 * grating(side, cycles))[..., None].numpy().astype(np.uint8)
    image = set_up(cpc.make_config("image-conv"), dataset=list(images)).config.model.image
    assert (image.image_size, image.patch_size, image.view_size) == (size, size // 2, view)
    assert ("too fine for 128 pixels" in caplog.text) == (size > 128)


def test_the_finer_share_is_that_of_the_variance():
    assert finer_share(5 + 2 * grating(64, 16) + grating(64, 17).T, 32) == pytest.approx(1 / 5)
    assert finer_share(torch.ones(64, 64), 32) == 0


@pytest.mark.parametrize(
    ("images", "given", "grey", "upend", "said"),
    [
        (noise(520), {}, False, 0.5, "no natural up"),
        (noise(520), {"upend": 0}, False, 0, "patches of 8"),
        (under_a_sky(noise(520)), {}, False, 0, "upright"),
        (noise(50, bands=1).repeat(3, -1), {}, True, 0, "no colour"),
    ],
)
def test_colour_and_turning_follow_the_images_and_are_printed(caplog, images, given, grey, upend, said):
    caplog.set_level(logging.INFO, "cpc")
    setup = set_up(
        cpc.make_config("image-conv", **TINY_CELLS | {"upend": None} | given), dataset=list(images)
    )
    assert (setup.model.spec.image.grey, setup.config.image_augment.upend) == (grey, upend)
    assert said in caplog.text


def test_images_with_no_up_seldom_pass_for_upright():
    generator = torch.Generator().manual_seed(0)
    assert sum(has_natural_up(torch.rand(400, 8, 8, 1, generator=generator)) for _ in range(30)) <= 5


def views(pixels, **effects):
    spec = ImageSpec(image_size=pixels.shape[1], cells=2, view_size=4)
    draws = draw_for_images(ImageAugmentConfig(**effects), spec, np.random.default_rng(0), len(pixels))
    return augmented_patches(pixels, spec, as_tensors(draws)), spec, as_tensors(draws)


def test_shrinking_before_scaling_gives_the_plain_views():
    pixels = torch.from_numpy(noise(3))
    fast, spec, draws = views(pixels, patch_zoom=1, colour_jitter=1, tone=0.3, patch_crop=0.25)
    patches = cut_patches(augment_images(pixels, spec, draws), spec.grid).flatten(0, 2)
    torch.testing.assert_close(fast.flatten(0, 2), augment_patches(patches, draws, 4))


def test_zoom_keeps_a_share_of_the_cell_and_upending_reverses_its_rows():
    ramp = (8 * torch.arange(32, dtype=torch.uint8))[None, :, None, None].expand(100, 32, 32, 3)
    zoomed = 255 / 8 * views(ramp, patch_zoom=1)[0][:, 0, :, :, 0, 0]
    shares = (zoomed[..., -1] - zoomed[..., 0]) / 12
    assert 0.499 < shares.min() < 0.53 and 0.97 < shares.max() < 1.001
    torch.testing.assert_close(views(ramp, upend=1)[0], views(ramp)[0].flip(3))
