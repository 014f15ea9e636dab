"""The model and samplers of a run on audio."""

import logging
from functools import partial
from typing import Any

import torch
from torch import nn

from cpc.config.training import MAX_WINDOW_FRAMES, TrainConfig
from cpc.data.corpus import DatasetSamples, as_audio, audio_corpus, dataset_corpus
from cpc.data.manifest import list_items
from cpc.modalities.audio.energy import block_energies
from cpc.modalities.audio.survey import native_rate
from cpc.modalities.sequence_setup import Prepared, prepared, split
from cpc.runtime.randomness import Purpose, generator
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.models.audio import AudioModel
from encoders.models.build import build_model
from encoders.networks.waveform import MelEncoder
from encoders.spec import AudioSpec

log = logging.getLogger(__name__)

CALIBRATION_WINDOWS = 128


def set_up_audio(config: TrainConfig, dataset: Any, encoder: nn.Module | None, surveyed: bool) -> Prepared:
    if dataset is not None and not config.model.audio.sample_rate:
        raise InputError("With a dataset of audio, set `sample_rate`.")
    items = list_items(config.source) if dataset is None else []
    rate = config.model.audio.sample_rate or native_rate(sorted({item.path for item in items}))
    config = override(config, {"sample_rate": rate, "first_step": config.objective.steps[0]})
    model = build_model(config.model, encoder)
    assert isinstance(model, AudioModel)
    window = _window_samples(config, model)

    if dataset is None:
        corpus = audio_corpus(items, config.source, rate, model.channels)
    else:
        corpus = dataset_corpus(
            DatasetSamples(dataset, model.channels, partial(as_audio, model.channels), surveyed), rate
        )
    train, val = split(corpus, config, model)
    audio = config.model.audio
    if config.model.network.encoder != "mel" and audio != AudioSpec(audio.sample_rate, audio.channels):
        log.warning("This encoder reads the waveform; the log-mel flags affect only the probe's input.")

    weights = None
    if power := config.schedule.energy_power:
        weights = block_energies(train, window, config.source.cache_dir) ** power
    result = prepared(config, model, train, val, window, weights)
    if isinstance(model.encoder, MelEncoder):
        batch = result[2].draw(generator(config.model.seed, Purpose.CALIBRATION), CALIBRATION_WINDOWS)
        model.encoder.front_end.calibrate(torch.from_numpy(batch.x), torch.from_numpy(batch.lengths))
    return result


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
