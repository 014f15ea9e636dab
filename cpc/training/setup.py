"""From settings to a model and its training data."""

import math
from dataclasses import replace
from typing import Any

from torch import nn
from torch.utils.data import IterableDataset

from cpc.config.files import FIRST_RELEASE
from cpc.config.training import TrainConfig
from cpc.data.hugging_face import as_folder, is_hugging_face
from cpc.data.spooled import SpooledDataset
from cpc.modalities.pretrained_encoder import PretrainedEncoder
from cpc.modalities.setup import Setup
from cpc.modalities.table import modality_of
from cpc.runtime.randomness import Purpose, generator, seeded_globals
from cpc.runtime.settings import override
from cpc.training.pretrained_start import calibrate, pretrained_encoder
from cpc.training.provenance import all_credits, recorded_name
from cpc.training.resume import require_same_teacher
from cpc.training.teacher import open_teacher, with_teacher
from encoders.errors import InputError
from encoders.models.base import Model
from encoders.models.build import run_name
from encoders.models.description import training_settings
from encoders.networks.custom import CustomModules

LEAST_STREAMED_ITEMS, MOST_STREAMED_ITEMS = 4096, 1_000_000


def set_up(
    config: TrainConfig,
    dataset: Any = None,
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    teacher: Model | None = None,
) -> Setup:
    """Read the data and build the model, as the kind of input does it, and let any teacher read them."""
    if teacher is not None and config.transfer.teacher is not None:
        raise InputError("Give the teacher once: as a setting, or as a loaded model.")
    if (given := config.transfer.teacher if teacher is None else teacher) is not None:
        teacher = open_teacher(config, given)
        config = override(config, {"teacher": recorded_name(run_name(given))})
    require_same_teacher(config.run, teacher)
    if is_hugging_face(dataset) and not config.source.data:
        folder = as_folder(dataset, config.source.cache_dir, _items_to_stream(config))
        config, dataset = override(config, {"data": folder}), None
    if dataset is not None and (config.source.data or config.source.group):
        raise InputError("With a dataset, leave out --data and --group.")
    if isinstance(dataset, IterableDataset):
        with seeded_globals(generator(config.model.seed, Purpose.DATASET)):
            dataset = SpooledDataset(dataset, _items_to_stream(config), config.source.cache_dir)
    config = _as_begun(config)
    custom = CustomModules(encoder, context)
    if config.model.network.is_continued and encoder is not None:
        raise InputError("--init decides the encoder. Leave your own out.")
    config = override(
        config, {role: "custom" for role, module in custom._asdict().items() if module is not None}
    )
    if config.model.network.is_continued:
        config, encoder = pretrained_encoder(config)
    setup = modality_of(config.model.kind).set_up(config, dataset, CustomModules(encoder, context))
    if isinstance(encoder, PretrainedEncoder):
        calibrate(encoder, setup)
    setup = setup if teacher is None else with_teacher(setup, teacher, dataset is not None)
    settings: dict[str, Any] = {"built_on": all_credits(config, teacher)}
    settings["context_dim"] = setup.model.spec.network.context_dim  # A user's context has its own.
    if (epochs := config.schedule.epochs) is not None:
        settings["steps"] = math.ceil(epochs * setup.train.epoch / config.schedule.batch_size)
    return replace(setup, config=override(setup.config, settings))


def _as_begun(config: TrainConfig) -> TrainConfig:
    """A run that resumes keeps the splits that it began with, whatever this release's defaults are."""
    saved = training_settings(config.run.begun)
    if not saved:
        return config
    return override(config, {name: saved.get(name, first) for name, first in FIRST_RELEASE.items()})


def _items_to_stream(config: TrainConfig) -> int:
    """A stream may never end, and a run cannot use more items than it draws."""
    schedule = config.schedule
    if schedule.minutes is not None or schedule.epochs is not None:
        return MOST_STREAMED_ITEMS
    return min(max(LEAST_STREAMED_ITEMS, schedule.steps * schedule.batch_size), MOST_STREAMED_ITEMS)
