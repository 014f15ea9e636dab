"""The model and samplers of a run on series."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cpc.config.training import TrainConfig
from cpc.data.compact import spread
from cpc.data.corpus import SURVEYED_ITEMS, Corpus
from cpc.data.dataset import ItemSampler
from cpc.data.windows import WindowSampler
from cpc.modalities.sequence_setup import (
    fit_to_window,
    least_to_predict,
    prepared,
    split,
    surveying,
    typical_length,
    window_of_frames,
)
from cpc.modalities.series.augment import find_axes
from cpc.modalities.series.corpus import read_series
from cpc.modalities.series.framing import USUAL_FRAME_SAMPLES, frame_samples, oscillation_frame
from cpc.modalities.series.teacher import series_input
from cpc.modalities.setup import Setup, Throughput
from cpc.objective.table import takes_pairs
from cpc.runtime.randomness import Purpose, generator
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.messages import some
from encoders.models.build import build_model
from encoders.models.series import SeriesModel
from encoders.networks.custom import CustomModules

log = logging.getLogger(__name__)

HOPS_PER_FRAME = 2
SPECTRUM_STRETCHES, SPECTRUM_STRETCH_SAMPLES = 128, 1024
CALIBRATION_NUMBERS, CALIBRATION_STRETCHES = 1 << 21, 2048


def set_up_series(config: TrainConfig, dataset: Any, custom: CustomModules) -> Setup:
    """Read the data, build the model, and calibrate its input's scale on the training split."""
    return surveying(partial(_set_up, config, dataset, custom), config, dataset)


def _set_up(config: TrainConfig, dataset: Any, custom: CustomModules, surveyed: bool) -> Setup:
    corpus, signals, step = read_series(config.source, config.model, dataset, surveyed)
    typical, is_paired = typical_length(corpus), takes_pairs(config.model)
    # The frames of the other objectives are part of their presets.
    frame = config.model.series.frame_samples or frame_samples(
        typical, _oscillation_frame(corpus) if is_paired else USUAL_FRAME_SAMPLES
    )
    hop = config.model.series.hop_samples or max(1, frame // HOPS_PER_FRAME)
    settings = {"signals": signals, "time_step": step, "frame_samples": frame, "hop_samples": hop}
    config = override(
        config, settings | {"read_with": config.model.read_with | config.source.reading.lasting()}
    )
    model = build_model(config.model, *custom)
    assert isinstance(model, SeriesModel)
    config = override(
        config, {"first_step": config.objective.first_step or model.encoder.geometry.first_disjoint_step}
    )
    window = window_of_frames(config, model)
    if is_paired:  # The longer side of a cut is at most two thirds of a short recording.
        least = least_to_predict(config, model)
        window = min(window, max(least, 2 * typical // 3))
    config, model = fit_to_window(config, model, window)
    log.info("Signals: %s. Time step: %s.", some(signals, 12), "one row" if step is None else f"{step:g} s")
    log.info(
        "A latent sees %s and comes every %s. Windows last %s.",
        *map(model.duration, (model.encoder.geometry.receptive_field, model.geometry.hop, window)),
    )
    train, val = split(corpus, config, model, True, model.duration)

    scaler = model.encoder.scaler
    scaler.calibrate(_calibration_stretches(train, generator(config.model.seed, Purpose.CALIBRATION)))
    if constant := [
        name for name, deviation in zip(signals, scaler.deviation, strict=True) if deviation == 0
    ]:
        if len(constant) == len(signals):
            raise InputError(f"{some(signals)} never changes in the training split. Choose other --signals.")
        log.warning("The model ignores %s, constant or missing in the training split.", some(constant))
    axes = find_axes(signals, config.series_augment.axes, scaler.deviation.numpy())
    if config.series_augment.turn and len(axes) > 1:
        groups = (" ".join(axes[first : first + 3]) for first in range(0, len(axes), 3))
        log.info("Turned as 3-axis groups (--axes, or --axes none): %s.", some(groups, separator="; "))
    setup = prepared(override(config, {"axes": axes}), model, train, val, window, Throughput("samples"))
    return replace(setup, teacher_input=partial(series_input, train, model))


def _oscillation_frame(corpus: Corpus) -> int:
    recordings = [each for each in corpus.recordings if each.split not in ("val", "test")]
    total = sum(each.length for each in recordings)
    heard, stretches = spread(recordings, SPECTRUM_STRETCHES), []
    for each in heard:
        starts = spread(range(0, each.length, SPECTRUM_STRETCH_SAMPLES), SPECTRUM_STRETCHES // len(heard))
        stretches += [corpus.read(each, start, SPECTRUM_STRETCH_SAMPLES) for start in starts]
    return oscillation_frame(stretches, total)


def _calibration_stretches(train: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    rows = CALIBRATION_NUMBERS // train.samples.channels
    if train.is_surveyed:
        sample = ItemSampler(train, rows // SURVEYED_ITEMS, 1, 1).spread(rng, SURVEYED_ITEMS)
    elif sum(recording.length for recording in train.recordings) <= rows:
        return [train.read(recording) for recording in train.recordings]
    else:
        sample = WindowSampler(train, rows // CALIBRATION_STRETCHES, 1).draw(rng, CALIBRATION_STRETCHES)
    return [x[:length] for x, length in zip(sample.x, sample.lengths, strict=True)]
