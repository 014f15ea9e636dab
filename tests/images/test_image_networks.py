import pytest
import torch
from helpers import ALL_IMAGE_EFFECTS, TINY_IMAGES, first_part, small_image_model
from torch import nn

import cpc
from cpc.training.learner import Learner
from cpc.training.setup import set_up
from encoders import InputError
from encoders.models.build import build_model
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.grid_context import PixelCNN, orient
from encoders.networks.resnet import Conv
from encoders.networks.small_convnet import SmallConvNet

GRIDS = [(16, 4, 2), (17, 5, 2), (15, 3, 3), (14, 2, 4)]


@pytest.mark.parametrize("context", ["pixelcnn", "transformer"])
@pytest.mark.parametrize("encoder", ["small", "resnet14"])
@pytest.mark.parametrize(("size", "patch", "stride"), GRIDS)
def test_a_targets_pixels_never_reach_its_context(context, encoder, size, patch, stride):
    grid = {"image_size": size, "patch_size": patch, "patch_stride": stride}
    model = small_image_model(encoder=encoder, context=context, directions=4, **grid).train()
    x, first = torch.rand(1, 3, size, size), model.geometry.first_disjoint_step
    before, rows = model(x).context.chunk(4, 3), model.geometry.frames(size)
    for direction in range(4):
        for target in (first, rows - 1):
            marked = torch.zeros(1, size, size, dtype=torch.bool)
            marked[:, target * stride :] = True
            marked = marked.flip(1) if direction % 2 else marked
            marked = marked.mT if direction >= 2 else marked
            after = model(torch.where(marked, 1 - x, x)).context.chunk(4, 3)[direction]
            changed = orient(after != before[direction], direction).flatten(2).any(2)[0].tolist()
            assert changed.index(True) == target - first + 1


@pytest.mark.parametrize("context", ["pixelcnn", "transformer"])
def test_nor_do_they_in_a_fully_augmented_update(pictures, context):
    effects = ALL_IMAGE_EFFECTS | {"zoom": 0, "flip": 0}
    setup = set_up(cpc.make_config(data=pictures, context=context, **TINY_IMAGES | effects))
    learner, batch, contexts = Learner(setup.model, setup.config, torch.device("cpu")), setup.batch(0), []
    for _ in range(2):
        stages, planned = learner.stages, first_part(learner, batch).batch
        latent = stages.encode(stages.augment(planned)[0], None)
        contexts.append(stages.summarise(latent, planned).chunk(setup.model.directions, 3)[0])
        batch.x[:, 8:] ^= 255  # From the fifth row of patches on.
    assert torch.equal(contexts[0][:, :3], contexts[1][:, :3])
    assert not torch.equal(contexts[0][:, 3], contexts[1][:, 3])


@pytest.mark.parametrize(
    ("encoder", "norm"),
    [("small", "layer"), ("resnet14", "layer"), ("resnet50", "none"), ("resnet50", "layer")],
)
def test_a_latent_depends_on_its_patch_alone(encoder, norm):
    model = small_image_model(encoder=encoder, encoder_norm=norm).double().train()
    x = torch.rand(2, 3, 16, 16).double()
    x[1, :, 12:, 2:6] = x[0, :, 4:8, 6:10]
    latent, alone = model(x).latent, model(x[:1, :, 4:8, 6:10]).latent[0, 0, 0]
    torch.testing.assert_close((latent[0, 2, 3], latent[1, 6, 1]), (alone, alone))
    assert not torch.allclose(latent[0, 2, 2], alone)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 8, 9, 12, 13, 16, 23, 32, 64])
def test_the_small_encoder_sees_every_pixel_of_any_patch(size):
    net = SmallConvNet(3, size, NetworkSpec(encoder_width=64, latent_dim=8))
    x = torch.randn(16, 3, size, size, requires_grad=True)
    net(x).square().sum().backward()
    assert x.grad.abs().sum((0, 1)).min() > 0


@pytest.mark.parametrize("context", ["pixelcnn", "transformer"])
def test_training_skips_only_the_rows_without_a_target(context):
    model, latent = small_image_model(context=context, directions=4), torch.randn(2, 7, 7, 16)
    whole, cut = (model.context(latent, unused).chunk(4, 3) for unused in (0, 2))
    for direction in range(4):
        torch.testing.assert_close(*(orient(each[direction], direction)[:, :5] for each in (cut, whole)))


def test_the_pixelcnn_block_equals_ordinary_convolutions():
    (block,), x = PixelCNN(5, 4, 1), torch.randn(2, 6, 7, 5)
    y = block.narrow(x).relu().permute(0, 3, 1, 2)
    across, upwards = (each.weight.view(4, -1, 4).transpose(1, 2) for each in (block.across, block.upwards))
    y = nn.functional.conv2d(y, across[:, :, None], block.across.bias, padding=(0, 1)).relu()
    y = nn.functional.conv2d(y, upwards[..., None], block.upwards.bias, padding=(1, 0))[:, :, :-1].relu()
    torch.testing.assert_close(block(x), x + block.widen(y.permute(0, 2, 3, 1)))


@pytest.mark.parametrize(
    ("preset", "layers", "dim"), [("imagenet-paper", 101 - 10, 1024), ("imagenet-v2", 161 - 1, 4096)]
)
def test_the_papers_encoders_have_their_depth_and_grid(preset, layers, dim):
    """ResNet-101 loses the nine layers of its fourth stage, and both lose the classifier."""
    with torch.device("meta"):
        model = build_model(cpc.make_config(preset).model)
        assert model(torch.empty(1, 3, 256, 256)).latent.shape == (1, 7, 7, dim)
    names = [name for name, module in model.encoder.named_modules() if isinstance(module, nn.Conv2d)]
    assert sum("shortcut" not in name for name in names) == layers
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())


def test_the_product_on_2x2_pixels_equals_the_convolution():
    conv, x = Conv(3, 5, 3, padding=1).double(), torch.randn(4, 3, 2, 2).double().requires_grad_()
    outputs, upstream = (conv(x), nn.Conv2d.forward(conv, x)), torch.randn(4, 5, 2, 2).double()
    torch.testing.assert_close(
        *((y, torch.autograd.grad(y, [x, *conv.parameters()], upstream)) for y in outputs)
    )


def test_a_deep_resnet_without_a_norm_starts_at_a_sane_scale():
    model = small_image_model(encoder="resnet101", encoder_norm="none", image_size=32)
    assert 0.05 < model(torch.rand(1, 3, 8, 16)).latent.std() < 20


def test_the_model_is_differentiable_and_checks_its_batch():
    model, x = small_image_model(), torch.rand(2, 1, 16, 20, requires_grad=True)
    out = model(x)
    assert out.context.shape == (2, 7, 9, model.context_dim) and out.lengths.tolist() == [7, 7]
    out.context.square().sum().backward()
    assert x.grad.abs().sum() > 0
    for bad in (
        torch.rand(2, 16, 16, 3),
        torch.rand(2, 3, 3, 16),
        torch.zeros(2, 3, 16, 16, dtype=torch.uint8),
    ):
        with pytest.raises(InputError, match="batch, 3, height, width"):
            model(bad)
