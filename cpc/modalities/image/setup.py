"""The model and samplers of a run on images."""

import logging
from functools import partial
from typing import Any

from cpc.config.training import TrainConfig
from cpc.data.carving import carving_roots
from cpc.modalities.image.corpus import image_corpus, image_sampler, open_images, suitable_size
from cpc.modalities.image.scaling import pixel_settings
from cpc.modalities.setup import Setup, Throughput
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.messages import counted
from encoders.models.build import build_model
from encoders.models.image import ImageModel
from encoders.networks.custom import CustomModules, declared_geometry

log = logging.getLogger(__name__)


def set_up_images(config: TrainConfig, dataset: Any, custom: CustomModules) -> Setup:
    """Read the data, fit the grid of patches to it, and build the model."""
    opener = open_images(config.source, dataset)
    size = config.model.image.image_size or suitable_size(opener)
    declared = None if custom.encoder is None else declared_geometry(custom.encoder)
    own_grid = (
        {} if declared is None else {"patch_size": declared.receptive_field, "patch_stride": declared.hop}
    )
    config = override(config, {"image_size": size} | own_grid | pixel_settings(config, opener, custom))
    grid = config.model.image.grid
    rows, first_step = grid.frames(size), _first_step(config)
    config = override(
        config, {"patch_size": grid.receptive_field, "patch_stride": grid.hop, "first_step": first_step}
    )
    model = build_model(config.model, *custom)
    assert isinstance(model, ImageModel)

    corpus = image_corpus(
        opener, config.source, config.model.image, roots=carving_roots(config.source, model)
    )
    train, val, test = corpus.only("train"), corpus.only("val"), corpus.only("test")
    if not train.recordings:
        raise InputError("No image of the train split can be read. Mend them, or add others.")
    if corpus.is_all_blank:
        log.warning("Every image is blank, so there is nothing to learn. Check how they were saved.")
    log.info(
        "%d pixels, %dx%d patches of %d: %s to pretrain on, %s to validate on, and %s held out to test.",
        *(size, rows, rows, grid.receptive_field),
        *(counted(len(part.recordings), "image") for part in (train, val, test)),
    )
    sampler = partial(
        image_sampler, patches=rows**2, seed=config.model.seed, batch_size=config.schedule.batch_size
    )
    validation = sampler(val) if val.recordings else None
    return Setup(config, model, sampler(train), validation, train.seen(), Throughput("images"), True)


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
