"""From settings to a model and its training data. Every check on the input happens here, before training."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import nn

from cpc.data.corpus import MOST_READ_ITEMS, NeedsFullRead, Seen, Span, dataset_length
from cpc.data.dataset import ItemSampler
from cpc.data.image_corpus import ImageSampler
from cpc.data.windows import Batch, Cutter, WindowSampler
from cpc.settings import flatten, override
from cpc.training.audio_setup import set_up_audio
from cpc.training.config import TrainConfig
from cpc.training.image_setup import set_up_images
from cpc.training.randomness import Purpose, generator
from cpc.training.series_setup import set_up_series
from cpc.training.shares import Part, own_rows
from cpc.training.token_setup import set_up_tokens
from encoders.description import CONFIG_FILE, read_config
from encoders.errors import InputError
from encoders.model import Model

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

    def batch(self, step: int, parts: list[Part] | None = None, cutter: Cutter = "host") -> Batch:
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
