"""The model and samplers of a run on audio."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from cpc.data.audio_survey import native_rate
from cpc.data.corpus import Corpus, Seen, audio_corpus, dataset_corpus
from cpc.data.energy import block_energies
from cpc.data.manifest import list_items
from cpc.data.splits import complete_splits, hold_out_endings
from cpc.data.windows import WindowSampler
from cpc.messages import counted
from cpc.settings import override
from cpc.training.config import TrainConfig
from cpc.training.randomness import Purpose, generator
from encoders.audio_model import AudioModel
from encoders.errors import InputError
from encoders.latent import MelEncoder
from encoders.model import build_model
from encoders.spec import AudioSpec

log = logging.getLogger(__name__)

MAX_WINDOW_FRAMES = 4096
CALIBRATION_WINDOWS = 128


def set_up_audio(
    config: TrainConfig, dataset: Any, encoder: nn.Module | None
) -> tuple[TrainConfig, AudioModel, WindowSampler, WindowSampler | None, Seen]:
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
        corpus = dataset_corpus(dataset, rate, model.channels)
    corpus = _split(corpus, model, model.encoder.geometry.samples(config.objective.steps[0] + 1))
    train, val = corpus.only("train"), corpus.only("val")
    parts = (_describe(part) for part in (train, val, corpus.only("test")))
    log.info("At %d Hz: %s to pretrain on, %s to validate on, and %s held out to test.", rate, *parts)
    _explain_surprises(config, val)

    weights = None
    if power := config.schedule.energy_power:
        weights = block_energies(train, window, config.source.cache_dir) ** power
    sampler = WindowSampler(train, window, model.geometry.hop, weights)
    if isinstance(model.encoder, MelEncoder):
        batch = sampler.draw(generator(config.model.seed, Purpose.CALIBRATION), CALIBRATION_WINDOWS)
        model.encoder.front_end.calibrate(torch.from_numpy(batch.x), torch.from_numpy(batch.lengths))
    validation = WindowSampler(val, window, model.geometry.hop) if val.recordings else None
    return config, model, sampler, validation, [(r.item, [train.span(r)]) for r in train.recordings]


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


def _split(corpus: Corpus, model: AudioModel, min_samples: int) -> Corpus:
    # The probe keeps every recording that gives a frame, so the splits are drawn among those.
    framed = corpus.at_least(model.geometry.min_samples, "one frame")
    recordings = complete_splits(framed.recordings)
    corpus = replace(corpus, recordings=[r for r in recordings if r.split != "test"])
    corpus = corpus.at_least(min_samples, "one prediction")
    if not corpus.only("train").recordings:
        raise InputError(
            "Every training recording is too short to predict from. Lower --first-step or --hop-ms."
        )
    if not corpus.only("val").recordings:
        corpus = replace(corpus, recordings=hold_out_endings(corpus.recordings, min_samples))
    return replace(corpus, recordings=[*corpus.recordings, *(r for r in recordings if r.split == "test")])


def _explain_surprises(config: TrainConfig, val: Corpus) -> None:
    audio = config.model.audio
    if config.model.network.encoder != "mel" and audio != AudioSpec(audio.sample_rate, audio.channels):
        log.warning("This encoder reads the waveform; the log-mel flags affect only the probe's input.")
    if config.objective.negatives.startswith("group") and not config.source.group:
        log.warning(
            "Without --group, each file is a group. For negatives of one speaker, add --group speaker."
        )
    if len({recording.source for recording in val.recordings}) < 2:
        log.info("The information bound needs two validation files, so it will be null.")


def _describe(corpus: Corpus) -> str:
    minutes = sum(recording.length for recording in corpus.recordings) / corpus.rate / 60
    return f"{counted(len(corpus.recordings), 'recording')} ({minutes:,.1f} min)"
