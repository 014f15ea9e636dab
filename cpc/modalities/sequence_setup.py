"""What the runs on audio, series and tokens share: their splits and their windows."""

import logging
from dataclasses import replace

import numpy as np

from cpc.config.training import TrainConfig
from cpc.data.corpus import Corpus, NeedsFullRead, Seen
from cpc.data.dataset import ItemSampler
from cpc.data.splits import draw_splits, hold_out_endings
from cpc.data.windows import WindowSampler
from encoders.errors import InputError
from encoders.messages import counted
from encoders.models.sequence import SequenceModel

log = logging.getLogger(__name__)

Prepared = tuple[TrainConfig, SequenceModel, WindowSampler, WindowSampler | None, Seen]


def window_of_frames(config: TrainConfig, model: SequenceModel) -> int:
    """In samples."""
    if (frames := config.schedule.window_frames) < (needed := config.objective.steps.stop):
        raise InputError(f"--window-frames is {frames}, but --first-step and --horizon need {needed}.")
    return int(model.encoder.geometry.samples(frames))


def split(corpus: Corpus, config: TrainConfig, model: SequenceModel) -> tuple[Corpus, Corpus]:
    """The train and val splits, without what is too short to predict from."""
    least = model.encoder.geometry.samples(config.objective.steps[0] + 1)
    if corpus.is_surveyed and corpus.recordings[0].length < max(least, model.geometry.min_samples):
        raise NeedsFullRead  # To find the few items that are long enough.
    recordings = draw_splits(corpus.at_least(model, model.geometry.min_samples, "one frame"), model)
    test = replace(corpus, recordings=[r for r in recordings if r.split == "test"])
    corpus = replace(corpus, recordings=[r for r in recordings if r.split != "test"])
    corpus = corpus.at_least(model, least, "one prediction")
    if not corpus.only("train").recordings:
        raise InputError(
            "Every training recording is too short to predict from. Lower --first-step, or use shorter "
            "frames."
        )
    if not corpus.only("val").recordings:
        corpus = replace(corpus, recordings=hold_out_endings(corpus.recordings, least))
    train, val = corpus.only("train"), corpus.only("val")

    names = [recording.item.name for part in (train, val, test) for recording in part.recordings]
    are_cut = len(set(names)) < len(names)
    noun = "sequence" if model.spec.kind == "tokens" else "stretch" if are_cut else "recording"

    def describe(part: Corpus) -> str:
        samples, is_audio = sum(recording.length for recording in part.recordings), model.spec.kind == "audio"
        amount = f"{samples / part.rate / 60:,.1f} min" if is_audio else model.duration(samples)
        return f"{counted(len(part.recordings), noun)} ({'about ' * part.is_surveyed}{amount})"

    rate = f"At {model.sample_rate} Hz: " if model.spec.kind == "audio" else ""
    log.info(
        "%s%s to pretrain on, %s to validate on, and %s held out to test.",
        rate,
        *map(describe, (train, val, test)),
    )
    if config.objective.negatives.startswith("group") and not config.source.group:
        log.warning(
            "Without --group, each file is a group. For negatives of one speaker, add --group speaker."
        )
    if len({recording.source for recording in val.recordings}) < 2:
        log.info("The information bound needs two validation files, so it will be null.")
    return train, val


def prepared(
    config: TrainConfig,
    model: SequenceModel,
    train: Corpus,
    val: Corpus,
    window: int,
    weights: np.ndarray | None = None,
) -> Prepared:
    hop = model.geometry.hop
    least = model.encoder.geometry.samples(config.objective.steps[0] + 1)

    def sampler(corpus: Corpus, weights: np.ndarray | None = None) -> WindowSampler:
        if corpus.is_surveyed:
            return ItemSampler(corpus, window, hop, least)
        return WindowSampler(corpus, window, hop, weights)

    seen = [(recording.item, [train.span(recording)]) for recording in train.recordings]
    return config, model, sampler(train, weights), sampler(val) if val.recordings else None, seen
