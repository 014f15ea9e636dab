import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as TF
from helpers import ALL_IMAGE_EFFECTS
from scipy.stats import rankdata

from cpc.data.batch import as_tensors
from cpc.modalities.image.augment import augment_patches, augmented_patches
from cpc.modalities.image.draws import draw_for_images
from cpc.modalities.image.settings import ImageAugmentConfig
from encoders.networks.patches import cut_patches, luma
from encoders.spec import ImageSpec

SPEC = ImageSpec(image_size=32)


def draws_for(spec=SPEC, batch=3, **effects):
    return as_tensors(draw_for_images(ImageAugmentConfig(**effects), spec, np.random.default_rng(0), batch))


def patches(low=0.0, high=1.0):
    return torch.randint(round(255 * low), round(255 * high) + 1, (3 * 49, 8, 8, 3)) / 255


def test_with_no_effect_the_patches_are_the_images_own():
    pixels = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    grid = augmented_patches(pixels, SPEC, draws_for())
    assert grid.shape == (3, 7, 7, 8, 8, 3) and torch.equal(grid[1, 2, 5], pixels[1, 8:16, 20:28] / 255)


def test_a_batch_equals_one_patch_at_a_time():
    x, draws = patches(), draws_for(colour_jitter=0.8, patch_grey=0.2, **ALL_IMAGE_EFFECTS)
    own = {name: values for name, values in draws.items() if len(values) == len(x)}
    singly = [
        augment_patches(x[i : i + 1], draws | {name: values[i : i + 1] for name, values in own.items()})
        for i in range(len(x))
    ]
    batched = augment_patches(x, draws)
    torch.testing.assert_close(batched, torch.cat(singly))
    assert batched.min() >= 0 and batched.max() <= 1


@pytest.mark.parametrize(
    "effect",
    [
        "patch_crop",
        "patch_shift",
        "patch_flip",
        "shear",
        "rotate",
        "tone",
        "colour_jitter",
        "patch_grey",
        "colour_drop",
    ],
)
def test_each_patch_draws_its_own_effect(effect):
    same = patches()[:1].repeat(3 * 49, 1, 1, 1)
    first_image = augment_patches(same, draws_for(**{effect: 0.4}))[:49]
    assert len(first_image.flatten(1).round(decimals=4).unique(dim=0)) > 1


def test_an_unzoomed_crop_is_an_exact_piece_of_the_image_or_its_mirror():
    spec, found = ImageSpec(image_size=32, centre_crop=32 / 36), set()
    pixels = torch.randint(256, (1, 36, 36, 3), dtype=torch.uint8)
    grids = augmented_patches(pixels.repeat(60, 1, 1, 1), spec, draws_for(spec, 60, flip=0.5))
    pieces = {(t, s): pixels[:, t : t + 32, s : s + 32] / 255 for t in range(5) for s in range(5)}
    options = {
        (*at, f): cut_patches(x.flip(2) if f else x, spec.grid)[0] for at, x in pieces.items() for f in (0, 1)
    }
    for grid in grids:
        (match,) = [key for key, option in options.items() if torch.allclose(grid, option, atol=1e-4)]
        found.add(match)
    assert [len(set(axis)) for axis in zip(*found, strict=True)] == [5, 5, 2]


def test_crop_and_pad_keeps_a_shifted_piece_inside_a_grey_border():
    x = patches()
    for before, after in zip(x[:20], augment_patches(x, draws_for(patch_crop=0.25)), strict=False):
        assert any(
            torch.allclose(after[1:7, 1:7], before[t : t + 6, s : s + 6], atol=1e-4)
            for t in range(3)
            for s in range(3)
        )
        assert (after[[0, 7]] == 0.5).all() and (after[:, [0, 7]] == 0.5).all()


def test_grey_is_luma_and_dropping_keeps_one_channel():
    x = patches()
    grey = TF.rgb_to_grayscale(x.permute(0, 3, 1, 2), 3).permute(0, 2, 3, 1)
    torch.testing.assert_close(augment_patches(x, draws_for(patch_grey=1)), grey, atol=2e-4, rtol=0)
    dropped = augment_patches(x, draws_for(colour_drop=1))
    kept = torch.isclose(dropped, x, atol=1e-5).all(1).all(1)
    assert (
        (kept.sum(1) == 1).all() and kept.any(0).all() and (dropped.permute(0, 3, 1, 2)[~kept] == 0.5).all()
    )


def test_hue_keeps_brightness_and_jitter_keeps_to_its_range():
    x = patches(0.4, 0.6)
    turned = augment_patches(x, draws_for(colour_jitter=1, jitter=0, hue=0.5))
    torch.testing.assert_close(luma(turned), luma(x))
    assert (turned - x).abs().mean() > 0.02
    level = augment_patches(torch.full_like(x, 0.5), draws_for(colour_jitter=1, jitter=0.2)).mean((1, 2, 3))
    assert 0.4 <= level.min() < 0.42 and 0.58 < level.max() <= 0.6


@pytest.mark.parametrize(
    ("name", "value", "reference"),
    [
        ("solarise_from", 2.0, lambda x: x),
        ("solarise_from", -1.0, TF.invert),
        ("solarise_from", 0.45, lambda x: TF.solarize(x, 0.45)),
        ("autocontrast", True, TF.autocontrast),
        ("posterise_step", 16.0, lambda x: TF.posterize((x * 255).round().byte(), 4) / 255),
        (
            "equalise",
            True,
            lambda x: torch.tensor(rankdata(x.flatten(2), axis=2) - 0.5).float().view_as(x) / 64,
        ),
        (
            "sharpen",
            -1.0,
            lambda x: torch.nn.functional.avg_pool2d(TF.pad(x, [1], padding_mode="edge"), 3, 1),
        ),
    ],
)
def test_tone_operations_equal_their_references(name, value, reference):
    x, draws = patches(0.2, 0.7), draws_for(tone=1e-12)
    result = augment_patches(x, draws | {name: torch.full((len(x),), value)})
    torch.testing.assert_close(result, reference(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
