"""From settings to a model and its training data. Every check on the input happens here, before training."""

import math
from dataclasses import replace
from typing import Any

from torch import nn

from cpc.config.training import TrainConfig
from cpc.modalities.setup import Setup
from cpc.modalities.table import modality_of
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.networks.custom import CustomModules


def set_up(
    config: TrainConfig,
    dataset: Any = None,
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
) -> Setup:
    """Read the data and build the model, as the kind of input does it."""
    if dataset is not None and (config.source.data or config.source.group):
        raise InputError("With a dataset, leave out --data and --group.")
    custom = CustomModules(encoder, context)
    config = override(
        config, {role: "custom" for role, module in custom._asdict().items() if module is not None}
    )
    setup = modality_of(config.model.kind).set_up(config, dataset, custom)
    settings = {"context_dim": setup.model.spec.network.context_dim}  # A user's context has its own.
    if (epochs := config.schedule.epochs) is not None:
        settings["steps"] = math.ceil(epochs * setup.train.epoch / config.schedule.batch_size)
    return replace(setup, config=override(setup.config, settings))
