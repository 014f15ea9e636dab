"""The model and samplers of a run on audio."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import numpy as np
import torch

from cpc.config.training import MAX_WINDOW_FRAMES, TrainConfig
from cpc.data.compact import Picked, spread
from cpc.data.corpus import SURVEYED_ITEMS, Corpus, DatasetSamples, dataset_corpus
from cpc.data.items import Items
from cpc.data.listing import list_items
from cpc.data.windows import Weights
from cpc.modalities.audio.backgrounds import stock_of_backgrounds
from cpc.modalities.audio.cache import AudioFiles
from cpc.modalities.audio.corpus import AUDIO_FILES, as_audio, audio_corpus
from cpc.modalities.audio.energy import block_energies, relative_weights
from cpc.modalities.audio.hearing import (
    WINDOW_HOPS,
    band_settings,
    frame_settings,
    lowest_rate,
    sounding_band,
)
from cpc.modalities.audio.survey import excerpts, native_rate
from cpc.modalities.audio.teacher import audio_input
from cpc.modalities.sequence_setup import fit_to_window, prepared, split, surveying, typical_length
from cpc.modalities.settings import Settings
from cpc.modalities.setup import Setup, Throughput
from cpc.objective.table import takes_pairs
from cpc.runtime.randomness import Purpose, generator
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.io.audio import BLOCK_SAMPLES
from encoders.models.build import build_model
from encoders.models.sequence import SequenceModel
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
    items = list_items(config.source, AUDIO_FILES) if dataset is None else Items.of([])
    channels = config.model.audio.channels
    samples = (
        None if dataset is None else DatasetSamples(dataset, channels, partial(as_audio, channels), surveyed)
    )
    config = override(config, _rate_and_band(asked := config.model.audio, items, samples))
    rate = config.model.audio.sample_rate
    assert rate is not None

    @cache  # It is read as late as can be, so that a wrong flag is refused before the files are decoded.
    def corpus() -> Corpus:
        return (
            dataset_corpus(samples, rate) if samples else audio_corpus(items, config.source, rate, channels)
        )

    if not (config.model.audio.frame_ms and config.model.audio.hop_ms):
        config = override(config, frame_settings(config.model.audio, typical_length(corpus()) / rate))
    config = override(config, {"first_step": config.objective.steps[0]})
    model = cast(SequenceModel, build_model(config.model, *custom))
    config = override(
        config, {"window_seconds": config.schedule.window_seconds or _usual_window(config, model)}
    )
    window = _window_samples(config, model)
    config, model = fit_to_window(config, model, window)

    front_ends = [module for module in model.modules() if isinstance(module, LogMel)]
    corpus()
    _describe(config, model, bool(front_ends), bool(config.schedule.energy_power) and not surveyed)
    if not front_ends and asked.min_hz is not None and asked != AudioSpec(asked.sample_rate, channels):
        log.warning("This encoder reads the waveform; the log-mel flags affect only the probe's input.")
    train, val = split(corpus(), config, model, False, lambda samples: f"{samples / rate / 60:,.1f} min")
    _warn_of_silence(train)
    if config.run.preset == "speech-student" and not config.transfer.teacher:
        log.warning(
            "The preset speech-student is made for a --teacher. Without one, speech-conv learns more."
        )
    throughput = Throughput("audio_seconds", rate)
    setup = prepared(config, model, train, val, window, throughput, _weights(config, train, window))
    setup = replace(setup, teacher_input=partial(audio_input, train, model))
    for front_end in front_ends:
        batch = setup.train.draw(generator(config.model.seed, Purpose.CALIBRATION), CALIBRATION_WINDOWS)
        front_end.calibrate(torch.from_numpy(batch.x), torch.from_numpy(batch.lengths))
    return replace(setup, backgrounds=stock_of_backgrounds(setup, window)) if config.augment.mix else setup


def _warn_of_silence(train: Corpus) -> None:
    files = train.samples
    if isinstance(files, AudioFiles) and files.entries["is_silent"][train.recordings.sources].all():
        log.warning("Every training file is silent, so there is nothing to learn. Check how they were saved.")


def _rate_and_band(audio: AudioSpec, items: Items, samples: DatasetSamples | None) -> Settings:
    rate = audio.sample_rate or native_rate(items.distinct[0])
    if audio.min_hz is not None:
        return {"sample_rate": rate}
    heard: Iterable[tuple[float, np.ndarray]]
    if samples is None:
        files, places = items.distinct
        is_heard = items.each(lambda item: item.split not in ("val", "test"), bool)
        heard = excerpts(Picked(files, np.flatnonzero(np.bincount(places[is_heard]))))
    else:
        heard = (
            (rate, samples.read(i, 0, BLOCK_SAMPLES))
            for i in spread(range(len(samples.lengths)), SURVEYED_ITEMS)
        )
    band = sounding_band(heard, rate)
    rate = rate if audio.sample_rate or audio.max_hz else lowest_rate(band, rate)
    return {"sample_rate": rate} | band_settings(audio, band)


def _usual_window(config: TrainConfig, model: SequenceModel) -> float:
    geometry = model.encoder.geometry
    usual = LogMel(config.model.audio).geometry.samples(WINDOW_HOPS)
    return max(usual, geometry.samples(config.objective.steps.stop + 1)) / model.sample_rate


def _describe(config: TrainConfig, model: SequenceModel, has_bands: bool, skips_silence: bool) -> None:
    audio, rate = config.model.audio, model.sample_rate
    log.info("The model hears %s Hz.", f"{rate:,}")
    if has_bands:
        log.info(
            "It reads %d log-mel bands from %s to %s Hz, in frames of %g ms every %g ms.",
            *(audio.mel_bands, f"{audio.min_hz:,g}", f"{audio.max_hz or rate / 2:,g}"),
            *(audio.frame_ms, audio.hop_ms),
        )
    log.info(
        "A latent comes every %s. Windows last %.3g s, and are drawn %s.",
        *(model.duration(model.geometry.hop), config.schedule.window_seconds),
        "where there is sound" if skips_silence else "evenly",
    )


def _weights(config: TrainConfig, train: Corpus, window: int) -> Weights | None:
    if not (power := config.schedule.energy_power) or train.is_surveyed:
        return None
    if takes_pairs(config.model):
        return relative_weights(train, window, power, config.source.cache_dir)
    return Weights(block_energies(train, window, config.source.cache_dir) ** power, window)


def _window_samples(config: TrainConfig, model: SequenceModel) -> int:
    seconds, objective = config.schedule.window_seconds, config.objective
    assert seconds is not None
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
