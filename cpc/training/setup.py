"""From settings to a model and its training data. Every check on the input happens here, before training."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import nn

from cpc.config.training import TrainConfig
from cpc.data.corpus import MOST_READ_ITEMS, NeedsFullRead, Seen, Span, dataset_length
from cpc.data.dataset import ItemSampler
from cpc.data.windows import Cutter, HostBatch, WindowSampler
from cpc.modalities.audio.setup import set_up_audio
from cpc.modalities.image.corpus import ImageSampler
from cpc.modalities.image.setup import set_up_images
from cpc.modalities.series.setup import set_up_series
from cpc.modalities.tokens.setup import set_up_tokens
from cpc.runtime.randomness import Purpose, generator
from cpc.runtime.settings import flatten, override
from cpc.training.shares import Part, own_rows
from encoders.errors import InputError
from encoders.models.build import Model
from encoders.models.description import CONFIG_FILE, read_config

Sampler = WindowSampler | ImageSampler


@dataclass(frozen=True)
class Setup:
    config: TrainConfig
    """With whatever depends on the data filled in."""
    model: Model
    train: Sampler
    val: Sampler | None
    seen: Seen

    def with_steps(self, steps: int) -> "Setup":
        return replace(self, config=override(self.config, {"steps": steps}))

    def spans(self) -> list[Span]:
        return [span for _, spans in self.seen for span in spans]

    def batch(self, step: int, parts: list[Part] | None = None, cutter: Cutter = "host") -> HostBatch:
        """The global batch. Given a rank's `parts`, the rows of the other ranks are left blank."""
        objective = self.config.objective
        per_group = objective.windows_per_group if objective.negatives.startswith("group") else 1
        rng = generator(self.config.model.seed, Purpose.WINDOWS, step)
        return self.train.draw(
            rng,
            self.config.schedule.batch_size,
            per_group,
            None if parts is None else own_rows(parts),
            cutter,
        )

    def settings(self) -> dict[str, Any]:
        """Flat and ready for JSON."""
        flat = flatten(self.config) | {"data_count": len(self.seen), "data_digest": self._data_digest}
        flat |= {"data_surveyed": True} if isinstance(self.train, ItemSampler) else {}
        del flat["vocabulary"]  # It is long, and follows from the data.
        # Absolute paths let a report find the data from any folder.
        return json.loads(json.dumps(flat, default=lambda path: str(path.expanduser().absolute())))

    @cached_property
    def _data_digest(self) -> str:
        return hashlib.sha256(json.dumps([spans[0] for _, spans in self.seen]).encode()).hexdigest()[:16]


def set_up(config: TrainConfig, dataset: Any = None, encoder: nn.Module | None = None) -> Setup:
    if dataset is not None and (config.source.data or config.source.group):
        raise InputError("With a dataset, leave out `data` and `group`.")
    if encoder is not None:
        config = override(config, {"encoder": "custom"})
    if config.model.kind == "image":
        setup = Setup(*set_up_images(config, dataset, encoder))
    elif config.model.kind == "tokens":
        setup = Setup(*set_up_tokens(config, dataset, encoder))
    else:
        set_up_sequences = set_up_audio if config.model.kind == "audio" else set_up_series
        try:
            setup = Setup(*set_up_sequences(config, dataset, encoder, _only_surveys(config, dataset)))
        except NeedsFullRead:
            setup = Setup(*set_up_sequences(config, dataset, encoder, False))
    if (epochs := config.schedule.epochs) is None:
        return setup
    return setup.with_steps(math.ceil(epochs * setup.train.epoch / config.schedule.batch_size))


def _only_surveys(config: TrainConfig, dataset: Any) -> bool:
    """Whether a Dataset is too large to read in full. A run that began by doing so goes on that way."""
    if dataset is None or dataset_length(dataset) <= MOST_READ_ITEMS or config.schedule.energy_power:
        return False
    out = config.run.out and config.run.out.expanduser()
    if config.run.resume and out and (out / CONFIG_FILE).is_file():
        return bool(read_config(out).get("training", {}).get("data_surveyed"))
    return True
