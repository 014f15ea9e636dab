"""What the runs on audio, series and tokens share: their splits and their windows."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar, cast

import numpy as np

from cpc.config.training import TrainConfig
from cpc.data.corpus import MOST_READ_ITEMS, Corpus, NeedsFullRead, dataset_length
from cpc.data.dataset import ItemSampler
from cpc.data.pairs import ItemPairSampler, PairSampler
from cpc.data.recordings import Recordings
from cpc.data.sampler import Sampler
from cpc.data.shards.pools import pooled
from cpc.data.splits import draw_splits, hold_out_endings
from cpc.data.windows import Weights, WindowSampler
from cpc.modalities.setup import Setup, Throughput
from cpc.modalities.table import KINDS
from cpc.objective.table import takes_pairs
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.messages import counted
from encoders.models.base import Model
from encoders.models.build import build_model
from encoders.models.description import training_settings
from encoders.models.sequence import SequenceModel

log = logging.getLogger(__name__)

ENOUGH_NEGATIVES, LEAST_DILATED_LAYERS = 32, 3
_M = TypeVar("_M", bound=SequenceModel)


def window_of_frames(config: TrainConfig, model: SequenceModel) -> int:
    """Convert --window-frames to samples, and refuse a window too short to predict in."""
    if (frames := config.schedule.window_frames) < (needed := config.objective.steps.stop):
        raise InputError(f"--window-frames is {frames}, but --first-step and --horizon need {needed}.")
    return int(model.encoder.geometry.samples(frames))


def typical_length(corpus: Corpus) -> int:
    """Give the length of the recording that a random sample lies in, as a median."""
    lengths = np.sort(corpus.recordings.lengths)
    return int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)])


def fit_to_window(config: TrainConfig, model: _M, window: int) -> tuple[TrainConfig, _M]:
    """Fill in what follows from the number of frames in a training window."""
    network, frames = config.model.network, int(model.encoder.geometry.frames(window))
    if config.objective.negatives == "auto":
        from_batch = {
            "negatives": "batch",
            "num_negatives": config.objective.num_negatives or 2 * ENOUGH_NEGATIVES,
        }
        config = override(config, {"negatives": "recording"} if frames >= ENOUGH_NEGATIVES else from_batch)
    if network.max_dilation or "max_dilation" not in config.model.rows()[1].settings:
        return config, model
    # A weight that looks further back than a window reaches would never learn.
    doublings = max(1, frames // 3).bit_length()
    layers = network.context_layers or max(LEAST_DILATED_LAYERS, doublings)
    config = override(config, {"max_dilation": 1 << doublings - 1, "context_layers": layers})
    return config, cast(_M, build_model(config.model, *model.custom))


def split(
    corpus: Corpus, config: TrainConfig, model: SequenceModel, by_time: bool, length: Callable[[int], str]
) -> tuple[Corpus, Corpus]:
    """Give the train and val splits, without what is too short to predict from.

    `by_time` is for `draw_splits`, and `length` puts a number of samples into words.
    """
    least = least_to_predict(config, model)
    if corpus.is_surveyed and corpus.recordings[0].length < max(least, model.geometry.min_samples):
        raise NeedsFullRead  # To find the few items that are long enough.
    recordings = draw_splits(
        corpus.at_least(model, model.geometry.min_samples, "one frame"), config.source, model, by_time
    )
    corpus = replace(corpus, recordings=recordings)
    test = corpus.only("test")
    corpus = corpus.picked(~recordings.is_in("test")).at_least(model, least, "one prediction")
    if not corpus.recordings.is_in("train").any():
        raise InputError(
            "Every training recording is too short to predict from. Lower --first-step, or use shorter "
            "frames."
        )
    if not corpus.recordings.is_in("val").any():
        corpus = replace(corpus, recordings=Recordings.of(hold_out_endings(corpus.recordings, least)))
    train, val = corpus.only("train"), corpus.only("val")

    parts = (train, val, test)
    names = np.sort(np.fromiter(map(hash, chain(*(part.recordings.items.names for part in parts))), int))
    are_cut = (names[1:] == names[:-1]).any()
    item = KINDS[model.spec.kind].item
    noun = "stretch" if are_cut and item == "recording" else item

    def describe(part: Corpus) -> str:
        amount = length(int(part.recordings.lengths.sum()))
        return f"{counted(len(part.recordings), noun)} ({'about ' * part.is_surveyed}{amount})"

    log.info(
        "%s to pretrain on, %s to validate on, and %s held out to test.",
        *map(describe, (train, val, test)),
    )
    if config.objective.negatives.startswith("group") and not config.source.group:
        log.warning(
            "Without --group, each file is a group. For negatives of one speaker, add --group speaker."
        )
    if len(np.unique(val.recordings.sources)) < 2:
        log.info("The information bound needs two validation files, so it will be null.")
    return train, val


def prepared(
    config: TrainConfig,
    model: SequenceModel,
    train: Corpus,
    val: Corpus,
    window: int,
    throughput: Throughput,
    weights: Weights | None = None,
) -> Setup:
    """Make the samplers of both splits, and gather all that the trainer needs."""
    hop = model.geometry.hop
    least = least_to_predict(config, model)

    def windows(corpus: Corpus, weights: Weights | None) -> WindowSampler:
        if corpus.is_surveyed:
            return ItemSampler(corpus, window, hop, least)
        return WindowSampler(corpus, window, hop, weights)

    def pairs(corpus: Corpus, weights: Weights | None) -> WindowSampler:
        if corpus.is_surveyed:
            return ItemPairSampler(corpus, window, hop, least, model.encoder.geometry.min_samples)
        return PairSampler(corpus, window, hop, model.encoder.geometry.min_samples, weights)

    def sampler(
        make: Callable[[Corpus, Weights | None], Sampler], corpus: Corpus, all_weights: Weights | None
    ) -> Sampler:
        def subset(numbers: np.ndarray | None) -> Sampler:
            if numbers is None:
                return make(corpus, all_weights)
            return make(corpus.picked(numbers), all_weights and all_weights.of(corpus, numbers))

        if not corpus.samples.decodes:
            return subset(None)
        return pooled(corpus.recordings, subset, config.model.seed, config.schedule.batch_size)

    training = sampler(pairs if takes_pairs(config.model) else windows, train, weights)
    validation = sampler(windows, val, None) if val.recordings else None
    return Setup(config, model, training, validation, train.seen(), throughput)


def surveying(set_up: Callable[[bool], Setup], config: TrainConfig, dataset: Any) -> Setup:
    """Set up from a survey of a large Dataset, unless the survey shows that it must be read in full."""
    try:
        return set_up(_only_surveys(config, dataset))
    except NeedsFullRead:
        return set_up(False)


def _only_surveys(config: TrainConfig, dataset: Any) -> bool:
    """Whether a Dataset is too large to read in full. A run that began by doing so goes on that way."""
    needs_energy = config.schedule.energy_power and not takes_pairs(config.model)
    if (
        dataset is None
        or dataset_length(dataset) <= MOST_READ_ITEMS
        or needs_energy
        or config.transfer.teacher
    ):
        return False
    return config.run.begun is None or bool(training_settings(config.run.begun).get("data_surveyed"))


def least_to_predict(config: TrainConfig, model: Model) -> int:
    """Give the fewest samples that hold one prediction."""
    return model.encoder.geometry.samples(config.objective.steps[0] + 1)
