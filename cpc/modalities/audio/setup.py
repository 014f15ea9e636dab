"""The model and samplers of a run on audio."""

import logging
from functools import partial
from typing import Any

import torch

from cpc.config.training import MAX_WINDOW_FRAMES, TrainConfig
from cpc.data.corpus import DatasetSamples, dataset_corpus
from cpc.data.manifest import list_items
from cpc.modalities.audio.corpus import AUDIO_FILES, as_audio, audio_corpus
from cpc.modalities.audio.energy import block_energies
from cpc.modalities.audio.survey import native_rate
from cpc.modalities.sequence_setup import prepared, split, surveying
from cpc.modalities.setup import Setup, Throughput
from cpc.runtime.randomness import Purpose, generator
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.models.audio import AudioModel
from encoders.models.build import build_model
from encoders.networks.custom import CustomModules
from encoders.networks.logmel import LogMel
from encoders.spec import AudioSpec

log = logging.getLogger(__name__)

CALIBRATION_WINDOWS = 128


def set_up_audio(config: TrainConfig, dataset: Any, custom: CustomModules) -> Setup:
    """Read the data, build the model, and calibrate its input's scale on the training split."""
    return surveying(partial(_set_up, config, dataset, custom), config, dataset)


def _set_up(config: TrainConfig, dataset: Any, custom: CustomModules, surveyed: bool) -> Setup:
    if dataset is not None and not config.model.audio.sample_rate:
        raise InputError("With a dataset of audio, set `sample_rate`.")
    items = list_items(config.source, AUDIO_FILES) if dataset is None else []
    rate = config.model.audio.sample_rate or native_rate(sorted({item.path for item in items}))
    config = override(config, {"sample_rate": rate, "first_step": config.objective.steps[0]})
    model = build_model(config.model, *custom)
    assert isinstance(model, AudioModel)
    window = _window_samples(config, model)

    if dataset is None:
        corpus = audio_corpus(items, config.source, rate, model.channels)
    else:
        corpus = dataset_corpus(
            DatasetSamples(dataset, model.channels, partial(as_audio, model.channels), surveyed), rate
        )
    log.info("The model hears %s Hz.", f"{rate:,}")
    train, val = split(corpus, config, model, False, lambda samples: f"{samples / rate / 60:,.1f} min")
    front_ends = [module for module in model.modules() if isinstance(module, LogMel)]
    audio = config.model.audio
    if not front_ends and audio != AudioSpec(audio.sample_rate, audio.channels):
        log.warning("This encoder reads the waveform; the log-mel flags affect only the probe's input.")

    weights = None
    if power := config.schedule.energy_power:
        weights = block_energies(train, window, config.source.cache_dir) ** power
    setup = prepared(config, model, train, val, window, Throughput("audio_seconds", rate), weights)
    for front_end in front_ends:
        batch = setup.train.draw(generator(config.model.seed, Purpose.CALIBRATION), CALIBRATION_WINDOWS)
        front_end.calibrate(torch.from_numpy(batch.x), torch.from_numpy(batch.lengths))
    return setup


def _window_samples(config: TrainConfig, model: AudioModel) -> int:
    seconds, objective = config.schedule.window_seconds, config.objective
    window = round(seconds * model.sample_rate)
    frames, needed = model.encoder.geometry.frames(window), objective.steps.stop
    if not needed <= frames <= MAX_WINDOW_FRAMES:
        low, high = (
            model.encoder.geometry.samples(count) / model.sample_rate for count in (needed, MAX_WINDOW_FRAMES)
        )
        raise InputError(
            f"--window-seconds {seconds:g} holds {frames:,} frames. --first-step and --horizon need "
            f"{needed}, and the limit is {MAX_WINDOW_FRAMES:,}: choose between {low:.3g} and {high:.3g} s."
        )
    return window
