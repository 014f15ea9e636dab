"""The model and samplers of a run on images."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cpc.config.training import TrainConfig
from cpc.data.carving import carving_roots
from cpc.data.sampler import Sampler
from cpc.modalities.image.corpus import image_corpus, open_images
from cpc.modalities.image.readers import ImageOpener
from cpc.modalities.image.sampler import image_sampler
from cpc.modalities.image.scaling import pixel_settings
from cpc.modalities.image.survey import has_colour, has_natural_up, suitable_size
from cpc.modalities.image.teacher import ImageInput
from cpc.modalities.settings import Settings
from cpc.modalities.setup import Setup, Throughput
from cpc.runtime.randomness import Purpose, generator
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.io.image import centre_square
from encoders.messages import counted
from encoders.models.build import build_model
from encoders.networks.custom import CustomModules, declared_geometry
from encoders.networks.patches import TrunkEncoder, to_unit

log = logging.getLogger(__name__)

SURVEYED_IMAGES, SURVEYED_NUMBERS = 512, 1 << 26
# The side of the conv encoder's first map of a patch, which decides what an update costs.
FIRST_MAP = 16


def set_up_images(config: TrainConfig, dataset: Any, custom: CustomModules) -> Setup:
    """Read the data, fit the grid of patches to it, and build the model."""
    opener = open_images(config.source, dataset)
    config = _with_grid(config, opener, custom)
    model, image = build_model(config.model, *custom), config.model.image
    rows = image.grid.frames(image.image_size)

    corpus = image_corpus(opener, config.source, image, roots=carving_roots(config.source, model))
    train, val, test = corpus.only("train"), corpus.only("val"), corpus.only("test")
    if not train.recordings:
        raise InputError("No image of the train split can be read. Mend them, or add others.")
    if corpus.is_all_blank:
        log.warning("Every image is blank, so there is nothing to learn. Check how they were saved.")
    log.info(
        "%d pixels, %dx%d patches of %d%s: %s to pretrain on, %s to validate on, and %s held out to test.",
        *(image.image_size, rows, rows, image.patch_size),
        f", seen at {image.view_side}" * (image.view_side != image.patch_size),
        *(counted(len(part.recordings), "image") for part in (train, val, test)),
    )
    sampler = partial(
        image_sampler, patches=rows**2, seed=config.model.seed, batch_size=config.schedule.batch_size
    )
    training, validation = sampler(train), sampler(val) if val.recordings else None
    if config.model.rows()[0].is_trunk or config.image_augment.upend is None:
        images = _sample(training, config)
        config = override(config, _suited_to(images, config))
        if config.model.image != image:
            model = build_model(config.model, *custom)
        if isinstance(model.encoder, TrunkEncoder):
            model.encoder.calibrate(images)
    setup = Setup(config, model, training, validation, train.seen(), Throughput("images"), True)
    return replace(setup, teacher_input=partial(ImageInput, train))


def _with_grid(config: TrainConfig, opener: ImageOpener, custom: CustomModules) -> TrainConfig:
    """Settle the image's size and bands, its patches, and the first step that is predicted."""
    size = config.model.image.image_size or suitable_size(opener, bool(config.model.image.cells))
    declared = None if custom.encoder is None else declared_geometry(custom.encoder)
    own_grid = (
        {} if declared is None else {"patch_size": declared.receptive_field, "patch_stride": declared.hop}
    )
    config = override(config, {"image_size": size} | own_grid | pixel_settings(config, opener, custom))
    image, encoder = config.model.image, config.model.rows()[0]
    patch, stride = image.grid.receptive_field, image.grid.hop
    if config.model.network.is_of_cells and stride < patch:
        raise InputError(
            f"--objective cells needs patches that share no pixel, but those of {patch} pixels are {stride} "
            f"apart. Use --patch-stride {patch}, or --cells 2."
        )
    if image.view_size and not encoder.is_trunk:
        raise InputError(f"--view-size is not for --encoder {encoder.name}. Leave it out.")
    settings = {"patch_size": patch, "patch_stride": stride, "first_step": _first_step(config)}
    if image.cells and encoder.name == "conv" and not image.view_size:
        settings["view_size"] = min(patch, FIRST_MAP * image.stem_stride)
    return override(config, settings)


def _sample(sampler: Sampler, config: TrainConfig) -> Tensor:
    """Some training images, as (n, size, size, bands) in 0..1."""
    image = config.model.image
    assert image.image_size is not None
    count = max(1, min(SURVEYED_IMAGES, SURVEYED_NUMBERS // (image.short_side**2 * image.bands)))
    drawn = sampler.spread(generator(config.model.seed, Purpose.CALIBRATION), count)
    return to_unit(centre_square(torch.from_numpy(drawn.x), image.image_size).float(), image)


def _suited_to(images: Tensor, config: TrainConfig) -> Settings:
    """Choose what was left to the data, and say so."""
    image, settings = config.model.image, Settings()
    may_be_grey = config.model.rows()[0].is_trunk and not (image.grey or image.is_measured or config.run.init)
    if may_be_grey and not has_colour(images):
        settings["grey"] = True
        log.info("The images have no colour, so the model sees brightness only.")
    if config.image_augment.upend is None:
        settings["upend"] = upend = 0 if has_natural_up(images) else 0.5
        found = "show no natural up, so patches are also" if upend else "count as upright, so no patch is"
        log.info("The images %s turned upside down. That is --upend %g.", found, upend)
    return settings


def _first_step(config: TrainConfig) -> int:
    """The nearest row that shares no pixel with its context, unless a later one was asked for."""
    grid, objective = config.model.image.grid, config.objective
    if config.model.network.is_masked:
        return 1
    rows, nearest = grid.frames(config.model.image.image_size), grid.first_disjoint_step
    first = objective.first_step or nearest
    if not nearest <= first < rows:
        raise InputError(
            f"--first-step {first} must be from {nearest} to {rows - 1}: nearer rows share pixels with their "
            f"context, and the grid has {rows} rows. Leave it out to get {nearest}."
        )
    if first + objective.horizon > rows:
        raise InputError(
            f"--horizon {objective.horizon} reaches beyond the grid's {rows} rows: the first predicted "
            f"row is {first} down. Use --horizon {rows - first} or less, or "
            f"--image-size {grid.samples(first + objective.horizon)} "
            f"--patch-size {grid.receptive_field} --patch-stride {grid.hop}."
        )
    return first
