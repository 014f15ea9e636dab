"""The convolutional encoders, their fast paths, their feature maps and their export."""

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
import torchvision
from helpers import TINY_CELLS, slow, small_image_model

import cpc
import encoders
from encoders.models.build import build_model, untrained_twin
from encoders.networks import small_maps
from encoders.networks.trunk import FILTER_LENGTH, ROOT_FLOOR, StandardisedConv, WhitenedConv


def conv_model(**settings):
    return build_model(cpc.make_config("image-conv", **TINY_CELLS | settings).model).eval()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("side", small_maps.SMALL_SIDES)
@pytest.mark.parametrize("fast", [small_maps.by_winograd, small_maps.in_strips])
def test_a_fast_convolution_and_its_gradient_are_torchs(fast, side):
    shapes = (16, 5, side, side), (7, 5, 3, 3), (7,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    results = [fast(*inputs), F.conv2d(*inputs, padding=1)]
    upstream = torch.randn_like(results[0])
    torch.testing.assert_close(*[(each, *torch.autograd.grad(each, inputs, upstream)) for each in results])


@pytest.mark.parametrize(
    ("count", "dtype", "has_amx", "expected"),
    [
        (32, torch.float32, True, ["by_winograd"]),
        (32, torch.bfloat16, True, ["in_strips"]),
        (33, torch.bfloat16, True, []),
        (32, torch.bfloat16, False, []),
        (8, torch.float32, True, []),
    ],
)
def test_each_fast_convolution_runs_where_it_gains(monkeypatch, count, dtype, has_amx, expected):
    used = []
    monkeypatch.setattr(small_maps, "HAS_AMX", has_amx)
    for name in ("by_winograd", "in_strips"):
        monkeypatch.setattr(small_maps, name, lambda *_, name=name: used.append(name))
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        StandardisedConv(16, 16)(torch.randn(count, 16, 4, 4, dtype=dtype, requires_grad=True))
    assert used == expected


def test_filters_are_the_weights_with_no_mean_and_a_fixed_length():
    conv = StandardisedConv(3, 4, gain=0.5)
    centred = conv.weight - conv.weight.mean((1, 2, 3), keepdim=True)
    lengths = centred.square().sum((1, 2, 3), keepdim=True).sqrt()
    torch.testing.assert_close(conv.filters(), 0.5 * FILTER_LENGTH * centred / lengths)


def test_after_calibration_every_first_filter_answers_with_unit_variance():
    noise = torch.randn(500, 3, 17, 17)
    images, stem = 5 * (noise + 0.5 * noise.roll(1, 2) + 0.5 * noise.roll(1, 1)), WhitenedConv(3, 8, 3, 1)
    stem.calibrate(images)
    assert stem(images)[..., 1:-1, 1:-1].var((0, 2, 3)).tolist() == pytest.approx([1] * 8, abs=0.07)
    before = stem.whitening.clone()
    stem.calibrate(torch.zeros(4, 3, 8, 8))
    assert stem.whitening.equal(before)


def test_the_untrained_twin_keeps_the_whitening(pictures, tmp_path):
    model = cpc.train(cpc.make_config("image-conv", data=pictures, out=tmp_path, **TINY_CELLS))
    own, twin = (each.encoder.net.stem for each in (model, untrained_twin(model)))
    assert own.whitening.equal(twin.whitening) and not own.whitening.equal(torch.eye(27))
    assert not own.weight.equal(twin.weight)


@pytest.mark.parametrize(
    ("view", "channels", "size", "stages"),
    [(4, (6, 8, 12, 16), (16, 24), [3, 2, 1]), (8, (6, 8, 600, 424), (24, 36), [3, 2])],
)
def test_latents_are_the_roots_of_the_last_maps_in_each_cell(view, channels, size, stages):
    model, x = conv_model(view_size=view, conv_channels=channels), torch.rand(2, 3, 16, 24)
    maps = model.backbone()(F.interpolate(x, size, mode="bilinear"))
    means = torch.cat([F.adaptive_avg_pool2d(maps[each], (2, 3)) for each in stages], 1).permute(0, 2, 3, 1)
    torch.testing.assert_close(model(x).latent, (means + ROOT_FLOOR).sqrt())


@pytest.mark.parametrize(
    "make",
    [
        lambda: conv_model(conv_depth=2),
        lambda: conv_model(image_size=128, grey=True),
        lambda: conv_model(encoder="torchvision-resnet18"),
        lambda: small_image_model(encoder="resnet14"),
        lambda: small_image_model(
            encoder="resnet14", image_size=96, patch_size=48, patch_stride=24, horizon=1
        ),
    ],
)
def test_a_backbone_gives_the_maps_that_it_declares_and_a_gradient(make):
    backbone = (model := make()).backbone()
    maps = backbone(torch.rand(2, 3, 64, 96))
    declared = zip(backbone.channels, backbone.strides, strict=True)
    assert [each.shape for each in maps] == [(2, width, 64 // step, 96 // step) for width, step in declared]
    maps[-1].square().mean().backward()
    assert all(weight.grad.any() for weight in model.encoder.parameters() if weight.ndim == 4)


def test_a_backbone_names_what_it_cannot_do():
    with pytest.raises(encoders.InputError, match="no feature maps"):
        small_image_model().backbone()
    with pytest.raises(encoders.InputError, match="takes floats"):
        conv_model().backbone()(torch.zeros(1, 3, 16, 16, dtype=torch.uint8))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("resnet18", {}),
        slow("resnet18", {"band_ranges": (0, 4000, -1, 1, 5, 6, 0, 1)}),
        slow("resnet34", {"grey": True}),
        slow("resnet50", {}),
    ],
)
def test_timm_and_torchvision_compute_the_same_from_an_export(cli, tmp_path, name, settings):
    model = conv_model(encoder=f"torchvision-{name}", image_size=64, **settings)
    low, high = torch.tensor(settings.get("band_ranges", (0, 1) * 3)).view(-1, 2, 1, 1).unbind(1)
    unit = torch.rand(2, len(low), 64, 64)
    model.encoder.calibrate(unit.permute(0, 2, 3, 1))
    for bias in (each for each in model.parameters() if each.ndim == 1):
        bias.data.normal_(0, 0.1)
    model.save(tmp_path / "run")
    out = tmp_path / "out"
    assert cli("export", tmp_path / "run", "--timm", "--out", out)[0] == 0

    theirs, x = timm.create_model(f"local-dir:{out}", pretrained=True).eval(), low + unit * (high - low)
    mean, std = (torch.tensor(theirs.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected, close = model.backbone()(x), {"atol": 2e-3, "rtol": 1e-3}
    torch.testing.assert_close(theirs.forward_intermediates((x - mean) / std)[1], expected, **close)
    if len(low) == 3:
        (plain := torchvision.models.get_model(name).eval()).fc = torch.nn.Identity()
        plain.load_state_dict(safetensors.torch.load_file(out / "model.safetensors"))
        torch.testing.assert_close(plain((x - mean) / std), expected[-1].mean((2, 3)), **close)
        assert encoders.load(out).embed(np.zeros((64, 64, 3), np.uint8), pool="mean").isfinite().all()


def test_an_export_for_timm_names_what_stops_it(cli, image_run, tmp_path):
    for out, cause in (("out", "torchvision-resnet18"), ("out.onnx", "writes a folder")):
        status, _, err = cli("export", image_run, "--timm", "--out", tmp_path / out)
        assert status == 2 and cause in err and not (tmp_path / out).exists()
