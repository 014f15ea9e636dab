"""Speed of per-patch augmentation, and the arithmetic rate of a ResNet-14 update, on the CPU."""

import runpy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import tyro
from benchmarking import median_seconds, product_rate
from cost import count_update

import cpc
from cpc.cli.process import keep_freed_memory
from cpc.data.batch import as_tensors
from cpc.modalities.image.augment import augment_patches, augmented_patches
from cpc.modalities.image.draws import draw_for_images
from cpc.training.learner import Learner
from cpc.training.setup import set_up
from encoders.networks.resnet import Conv
from encoders.spec import ImageSpec

SPEC, BATCH, PATCHES = ImageSpec(image_size=32, patch_size=8, patch_stride=4), 16, 49
IMAGES = np.random.default_rng(0).integers(256, size=(BATCH, 32, 32, 3), dtype=np.uint8)


def augmentation(cpc_v2: Path | None) -> None:
    """With every per-patch effect of imagenet-v2, random draws included."""
    effects, rng = replace(cpc.make_config("imagenet-v2").image_augment, flip=0), np.random.default_rng(0)

    def batched() -> None:
        draws = as_tensors(draw_for_images(effects, SPEC, rng, BATCH))
        augmented_patches(torch.from_numpy(IMAGES), SPEC, draws)

    draws = as_tensors(draw_for_images(effects, SPEC, rng, 1))
    patches = torch.rand(PATCHES, 1, 8, 8, 3)
    singles = [{k: v if k == "padded" else v[i : i + 1] for k, v in draws.items()} for i in range(PATCHES)]
    name, looped = "ours, one patch at a time", lambda: list(map(augment_patches, patches, singles))
    if cpc_v2 is not None:
        patchify = runpy.run_path(str(cpc_v2 / "data" / "image_preprocessing.py"))["PatchifyAugment"](
            False, 7
        )
        name, looped = "CPCV2-PyTorch", lambda: patchify(torch.rand(3, 32, 32))
    ours, peer = BATCH / median_seconds(batched), 1 / median_seconds(looped)
    print(f"Augmentation on one core: {ours:,.0f} images/s; {name}: {peer:,.0f}. That is {ours / peer:.0f}x.")


def resnet_step(norm: str) -> None:
    settings = {"image_size": 32, "patch_size": 8, "patch_stride": 4, "batch_size": BATCH, "horizon": 5}
    config = cpc.make_config("image-medium", encoder="resnet14", encoder_norm=norm, centre_crop=1, **settings)
    setup = set_up(config, dataset=IMAGES)
    learner, batch = Learner(setup.model, setup.config, torch.device("cpu")), setup.batch(0)
    executed = count_update(setup.config).flop / 1e9
    with patch.object(Conv, "forward", torch.nn.Conv2d.forward):
        work = count_update(setup.config).flop / 1e9
    rounds = [(median_seconds(lambda: learner.update(batch, 0)), product_rate()) for _ in range(3)]
    seconds, rate = np.median(rounds, axis=0)
    print(
        f"ResNet-14 with norm {norm}: {work:.0f} GFLOP in {seconds:.2f} s, "
        f"{work / seconds / rate:.0%} of a large fp32 matrix product's {rate:.0f} GFLOP/s. "
        f"Without the skipped taps on padding, {executed:.0f} GFLOP and {executed / seconds / rate:.0%}."
    )


def main(cpc_v2: Path | None = None) -> None:
    """Both use 32-pixel images on a 7x7 grid, 16 at a time.

    Args:
        cpc_v2: A checkout of rschwarz15/CPCV2-PyTorch. Without one, the peer is our own code in a loop.
    """
    keep_freed_memory()
    for norm in ("layer", "none"):
        resnet_step(norm)
    torch.set_num_threads(1)
    augmentation(cpc_v2)


if __name__ == "__main__":
    tyro.cli(main)
