"""The flags and presets of images.

docs/images.md says what each preset is for, and where it leaves its source.
"""

import math
from dataclasses import dataclass

from cpc.modalities.settings import BASE_TRAINING, PAPER_TRAINING, KindSettings, Settings, Size, names_of
from encoders.errors import require_range
from encoders.spec import ImageSpec


@dataclass(frozen=True)
class ImageAugmentConfig:
    """Describes augmentation of each image, and then of each patch on its own. 0 turns each off."""

    zoom: float = 0.0
    """Largest relative enlargement of an image's random crop."""
    flip: float = 0.0
    """Probability of mirroring an image."""
    image_jitter: float = 0.0
    """Largest relative change of an image's brightness, contrast and saturation."""
    patch_crop: float = 0.0
    """Share of a patch's side that is cropped off at random and padded back."""
    patch_shift: float = 0.0
    """Largest shift of a patch, as a share of its side."""
    patch_flip: float = 0.0
    """Probability of mirroring a patch."""
    patch_zoom: float = 0.0
    """Largest relative enlargement of a patch's random crop."""
    upend: float | None = 0.0
    """Probability of turning a patch upside down. None is 0.5 if the images have no natural up, else 0."""
    shear: float = 0.0
    """Largest shear of a patch."""
    rotate: float = 0.0
    """Largest rotation of a patch, in degrees."""
    tone: float = 0.0
    """Probability, each, of sharpness, autocontrast, equalise, posterise, solarise, invert and cutout."""
    colour_jitter: float = 0.0
    """Probability that --jitter and --hue apply to a patch."""
    jitter: float = 0.4
    """Largest relative change of a patch's brightness, contrast and saturation."""
    hue: float = 0.1
    """Largest change of a patch's hue, in turns."""
    patch_grey: float = 0.0
    """Probability of a patch losing its colour."""
    colour_drop: float = 0.0
    """Probability of a patch losing two of its three channels."""

    def __post_init__(self) -> None:
        require_range(self, "flip patch_flip upend tone colour_jitter patch_grey colour_drop", 0, 1)
        require_range(self, "image_jitter jitter shear", 0, 1)
        require_range(self, "patch_crop patch_shift hue", 0, 0.5)
        require_range(self, "zoom patch_zoom", 0, 10)
        require_range(self, "rotate", 0, 180)


_IMAGE_SMALL: Settings = {
    "encoder": "small",
    "patch_size": 12,
    "encoder_width": 256,
    "latent_dim": 512,
    # The probe reads the latents, so the context is kept cheap.
    "context": "pixelcnn",
    "context_dim": 32,
    "context_layers": 1,
    "pixelcnn_width": 32,
    "directions": 4,
    "horizon": 1,
    "target_dim": 32,
    "similarity": "cosine",
    "negatives": "batch",
    "num_negatives": 128,
    "batch_size": 32,
    "steps": 6000,
    "muon_rate": 0.01,
    "weight_decay": 0.05,
    "flip": 0.5,
    "patch_shift": 0.2,
    "patch_flip": 0.5,
    "rotate": 15,
    "colour_jitter": 1,
    "patch_grey": 0.25,
}

_IMAGE_CONV: Settings = {
    "objective": "cells",
    "cells": 2,
    "encoder": "conv",
    "conv_channels": (32, 64, 128, 256, 576),
    "context": "siblings",
    "context_dim": 128,
    "horizon": 1,
    "similarity": "cosine",
    "temperature": 0.12,
    "negatives": "batch",
    "batch_size": 64,
    "steps": 2500,
    "muon_rate": 0.05,
    "weight_decay": 0.01,
    "patch_zoom": 1,
    "patch_flip": 0.5,
    "upend": None,
    "colour_jitter": 0.9,
    "jitter": 0.8,
    "hue": 0.2,
    "patch_grey": 0.4,
    # A student can then see whole images, which teaches it more than its own cells do.
    "teacher_share": 1,
}

_IMAGE_WIDE: Settings = _IMAGE_CONV | {"conv_channels": (32, 96, 192, 256, 480), "steps": 20_000}
_IMAGE_BASE: Settings = (
    _IMAGE_CONV
    | BASE_TRAINING
    | {"conv_channels": (64, 192, 384, 384, 640), "conv_depth": 2, "batch_size": 256}
)

_IMAGE_CONTINUED: Settings = {
    "preset": "image-conv",
    "batch_size": 32,
    "steps": 1000,
    "learning_rate": 1e-3,
    "muon_rate": 0.02,
}

_IMAGE_MEDIUM: Settings = _IMAGE_SMALL | {
    "encoder": "resnet34",
    "image_size": 128,
    "centre_crop": 0.875,
    "patch_size": 32,
    "context_dim": 256,
    "context_layers": 3,
    "pixelcnn_width": 128,
    "horizon": 3,
    "target_dim": 128,
    "num_negatives": 1024,
    "batch_size": 128,
    "steps": 200_000,
    "learning_rate": 1e-3,
    "muon_rate": None,
    "zoom": 0.5,
    "shear": 0.15,
    "validate_every": 2000,
    "checkpoint_every": 2000,
}

_IMAGENET_PAPER: Settings = PAPER_TRAINING | {
    "image_size": 256,
    "centre_crop": 256 / 300,
    "patch_size": 64,
    "patch_stride": 32,
    "grey": True,
    "encoder": "resnet101",
    "encoder_norm": "none",
    "context": "pixelcnn",
    "context_dim": 1024,
    "horizon": 5,
    "negatives": "batch",
    "batch_size": 16,
    "steps": 1_000_000,
    "flip": 0.5,
    "patch_crop": 4 / 64,
}

_IMAGENET_V2: Settings = _IMAGENET_PAPER | {
    "grey": False,
    "encoder": "resnet161",
    "encoder_norm": "layer",
    "context_dim": 4096,
    "directions": 4,
    "target_dim": 64,
    "temperature": 10,
    "shear": 0.15,
    "rotate": 15,
    "tone": 0.125,
    "colour_jitter": 0.8,
    "patch_grey": 0.25,
    "colour_drop": 0.5,
}


def _advice(run: Settings, _: Settings) -> str:
    if run.get("objective") == "cells":
        return (
            "If colour tells your classes apart, lower --hue and --patch-grey. "
            "If fine detail does, raise --image-size."
        )
    return "Augment away what the labels ignore, such as colour, and try another --patch-size."


_SMALL_FLAGS = (
    "encoder objective context latent_dim encoder_width encoder_layers encoder_norm context_layers "
    "attention_heads pixelcnn_width directions patch_size patch_stride first_step horizon negatives "
    "target_dim"
)
_LATER_NETWORKS = "cells siblings conv torchvision-resnet18 torchvision-resnet34 torchvision-resnet50"
IMAGE = KindSettings(
    reads_in_place=True,
    presets={
        "image-conv": _IMAGE_CONV,
        "image-wide": _IMAGE_WIDE,
        "image-base": _IMAGE_BASE,
        "image-small": _IMAGE_SMALL,
        "image-vit": _IMAGE_SMALL | {"encoder": "vit", "encoder_width": 32, "attention_heads": 2},
        "image-medium": _IMAGE_MEDIUM,
        "imagenet-paper": _IMAGENET_PAPER,
        "imagenet-v2": _IMAGENET_V2,
    },
    # Where patches overlap, one target hides most of a small grid.
    masked={"patch_size": 8, "patch_stride": 8},
    flags=(
        *names_of(ImageSpec, ImageAugmentConfig),
        "directions",
        "pixelcnn_width",
        "conv_channels",
        "conv_depth",
        "teacher_image_size",
    ),
    continued=_IMAGE_CONTINUED,
    size_flag="--image-size",
    item="image",
    frame="patch",
    advice=_advice,
    sizes=(Size("image-conv"), Size("image-wide", 60, 0.5), Size("image-base", math.inf, 2)),
    small_flags=tuple(_SMALL_FLAGS.split()),
    later_networks=tuple(_LATER_NETWORKS.split()),
    for_a_gpu=dict.fromkeys(("image-small", "image-conv", "image-wide"), "image-base"),
)
