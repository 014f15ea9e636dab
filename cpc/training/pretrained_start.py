"""--init with a pretrained model from elsewhere, or with the run of one."""

import logging

import torch

from cpc.config.training import TrainConfig
from cpc.modalities.pretrained_encoder import PretrainedEncoder
from cpc.modalities.setup import Setup
from cpc.modalities.table import modality_of
from cpc.runtime.randomness import Purpose, generator, seeded_weights
from cpc.runtime.settings import override
from cpc.training.checkpoints import run_to_resume
from cpc.training.provenance import built_on, credits_of
from cpc.training.warm_start import starting_run
from encoders.errors import InputError
from encoders.models.build import load
from encoders.models.description import START_FILE, foreign_config, read_spec
from encoders.models.hub import model_folder
from encoders.networks.numerics import evaluating
from encoders.pretrained.continued import load_continued

log = logging.getLogger(__name__)

CALIBRATION_ITEMS, ITEMS_AT_ONCE = 64, 8


def pretrained_encoder(config: TrainConfig) -> tuple[TrainConfig, PretrainedEncoder]:
    """Make the encoder, and fill in the settings that its model decides."""
    run, size, credits = config.run, config.model.image.image_size, list[str]()
    if run.init is None:
        raise InputError("--encoder pretrained needs --init with a model of transformers or timm.")
    name = run.init.as_posix()
    if (out := run_to_resume(run)) and read_spec(out).network.is_continued:
        pretrained = load_continued(name, out, START_FILE, size)  # It no longer needs --init.
    elif foreign_config(folder := model_folder(run.init)) is not None:
        pretrained = load(name, image_size=size)
        credits = credits_of(pretrained, name)
    elif read_spec(folder).network.is_continued:
        pretrained, credits = load_continued(name, starting_run(run.init), image_size=size), built_on(folder)
    else:
        raise InputError(f"--init {name} has a network of cpc-trainer. Leave --encoder out.")
    make = modality_of(config.model.kind).pieces
    assert make is not None
    with seeded_weights(config.model.seed, Purpose.ADAPTERS):
        encoder = PretrainedEncoder(make(pretrained, config.model), config.transfer)
    trained = sum(weight.numel() for weight in encoder.parameters() if weight.requires_grad)
    total = sum(weight.numel() for weight in pretrained.parameters())
    log.info("%s has %s weights, and this run trains %s.", name, f"{total:,}", f"{trained:,}")
    return override(config, encoder.pieces.settings | {"built_on": credits}), encoder


@torch.no_grad()
def calibrate(encoder: PretrainedEncoder, setup: Setup) -> None:
    """Measure the mean and deviation of the encoder's latents on the training split."""
    drawn = setup.train.draw(generator(setup.config.model.seed, Purpose.CALIBRATION), CALIBRATION_ITEMS)
    parts = (torch.from_numpy(each).split(ITEMS_AT_ONCE) for each in (drawn.x, drawn.lengths))
    with evaluating(setup.model):
        outputs = list(map(setup.model.undelayed, *parts))
    real = [out.latent[torch.arange(out.latent.shape[1]) < out.lengths[:, None]] for out in outputs]
    encoder.calibrate(torch.cat(real).flatten(0, -2))
