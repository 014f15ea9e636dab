"""What a kind of input hands to the trainer."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpc.config.training import TrainConfig
from cpc.data.dataset import ItemSampler
from cpc.data.sampler import Cutter, HostBatch, Sampler
from cpc.data.seen import Seen, Span
from cpc.data.shards.pools import PooledSampler
from cpc.data.teacher_targets import TeacherTargets
from cpc.modalities.teacher_input import TeacherInput
from cpc.runtime.randomness import Purpose, generator
from cpc.runtime.settings import flatten, override
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.hub import is_hub_id


class Throughput(NamedTuple):
    """This is the unit in which a run's speed is reported, and how many samples or images make one."""

    unit: str
    samples: float = 1


@dataclass(frozen=True)
class Setup:
    """This is a run that is ready to train."""

    config: TrainConfig
    """With whatever depends on the data filled in."""
    model: Model
    train: Sampler
    val: Sampler | None
    seen: Seen
    throughput: Throughput
    digests_follow_the_cache: bool = False
    """Whether --cache changes how the items are recognised."""
    backgrounds: np.ndarray | None = None
    """See `HostBatch.backgrounds`."""
    teacher_input: Callable[[Any, Sequence[Layer]], TeacherInput] | None = None
    """Opens the training split for these layers of a teacher."""
    teacher_targets: TeacherTargets | None = None
    teacher_run: Path | None = None
    """The teacher's own run. What that has learned from reaches this model too."""

    def with_steps(self, steps: int) -> "Setup":
        """Give the same run with this number of updates."""
        return replace(self, config=override(self.config, {"steps": steps}))

    def spans(self) -> Iterator[Span]:
        """Yield the signs of all that the run trains on."""
        return chain.from_iterable(self.seen.spans())

    def batch(self, step: int, rows: Sequence[int] | None = None, cutter: Cutter = "host") -> HostBatch:
        """Draw the global batch. Given a rank's own `rows`, the others are left blank."""
        objective = self.config.objective
        per_group = objective.windows_per_group if objective.negatives.startswith("group") else 1
        rng = generator(self.config.model.seed, Purpose.WINDOWS, step)
        sampler = self.train.at(step) if isinstance(self.train, PooledSampler) else self.train
        drawn = sampler.draw(rng, self.config.schedule.batch_size, per_group, rows, cutter)
        if self.teacher_targets is not None:
            drawn = drawn._replace(
                teacher=self.teacher_targets.cut(drawn.sources, drawn.starts, drawn.x.shape[1])
            )
        return drawn._replace(backgrounds=self.backgrounds)

    def settings(self) -> dict[str, Any]:
        """Give the settings that a run folder records, flat and ready for JSON."""
        flat = flatten(self.config) | {"data_count": len(self.seen), "data_digest": self._data_digest}
        flat |= {"data_surveyed": True} if isinstance(self.train, ItemSampler) else {}
        del flat["vocabulary"]  # It is long, and follows from the data.
        del flat["given"]
        if (init := self.config.run.init) and is_hub_id(init.as_posix()):
            flat["init"] = init.as_posix()
        # Absolute paths let a report find the data from any folder.
        return json.loads(json.dumps(flat, default=lambda path: str(path.expanduser().absolute())))

    @cached_property
    def _data_digest(self) -> str:
        """It is that of the JSON list of each item's first span."""
        digest, firsts = hashlib.sha256(b"["), (next(iter(spans)) for spans in self.seen.spans())
        for number, some in enumerate(iter(lambda: list(islice(firsts, 4096)), [])):
            digest.update(b", " * (number > 0) + json.dumps(some)[1:-1].encode())
        digest.update(b"]")
        return digest.hexdigest()[:16]
