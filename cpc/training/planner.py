"""The host's half of an update: this rank's rows of the batch and of every random choice.

They travel to the device as named arrays in one buffer, where `unpack` gives them their types back.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from cpc.data.batch import SHARED_DRAWS, Batch
from cpc.data.resident import Resident
from cpc.data.sampler import HostBatch
from cpc.modalities.augmenter import Augmenter
from cpc.objective.negatives import UNUSED, most_negatives
from cpc.objective.protocol import Objective
from cpc.runtime.randomness import Purpose, generator
from cpc.training.schedule import learning_rate
from cpc.training.shares import Share, take
from cpc.training.staging import Inputs, under

# Tensor cores read rows whose length is a multiple of this.
NEGATIVES_MULTIPLE = 8

_DRAWS = ("context_draws", "target_draws")


class BatchPart(NamedTuple):
    """This is what this rank computes in one forward pass."""

    batch: Batch[Tensor]
    """Its own rows, except that `ids` covers all the rows that its loss reads."""
    gathered_frames: Tensor
    """The valid frames of all those rows."""
    weight: Tensor
    """Its share of the global batch's predictions. With padding, that is not its share of the rows."""
    share: Share


class Plan(NamedTuple):
    """This is all that the device needs for one update. `frames` and `ids` cover the global batch."""

    parts: list[BatchPart]
    frames: Tensor
    ids: Tensor
    learning_rate: Tensor


class Planner:
    """Plans updates.

    With `keeps_shapes`, shapes follow from the global batch's alone, so a few graphs serve a run.
    """

    def __init__(
        self, augmenter: Augmenter, objective: Objective, shares: list[Share], keeps_shapes: bool
    ) -> None:
        self._config, self._augmenter, self._objective = augmenter.config, augmenter, objective
        self.shares, self.keeps_shapes = shares, keeps_shapes

    def pack(self, drawn: HostBatch, step: int) -> dict[str, np.ndarray]:
        """Make an update's arrays. This touches no device, so a worker process may call it."""
        batch = self._objective.plan(self._augmenter.draw(drawn, step), step)
        predictions, everything = self._objective.count_predictions(batch), range(len(drawn.x))
        rows = {name: x for name, x in batch._asdict().items() if isinstance(x, np.ndarray)}
        rows |= {f"{view}/{name}": x for view in _DRAWS for name, x in getattr(batch, view).items()}
        if drawn.places is not None:
            del rows["x"]
            rows |= {f"places/{name}": x for name, x in drawn.places.items()}
        rate = np.array(learning_rate(self._config.schedule, step))
        packed = {"frames": rows.pop("frames"), "ids": rows.pop("ids"), "learning_rate": rate}
        for number, share in enumerate(self.shares):
            for name, x in rows.items():
                is_whole = share.own == everything or name.rpartition("/")[2] in SHARED_DRAWS
                packed[f"{number}/{name}"] = x if is_whole else take(x, share.own, everything)
            packed[f"{number}/negatives"] = self._negatives(batch, drawn.groups, share, step)
            packed[f"{number}/weight"] = np.array(
                take(predictions, share.own, everything).sum() / predictions.sum()
            )
        return packed

    def unpack(self, packed: Inputs, resident: Resident | None = None) -> Plan:
        """Turn an update's tensors into a plan.

        With a `resident` corpus, this also cuts the windows from it.
        """
        frames, ids, parts = packed["frames"], packed["ids"], []
        for number, share in enumerate(self.shares):
            own, gathered = (slice(each.start, each.stop) for each in (share.own, share.gathered))
            found = under(packed, f"{number}/")
            fields: dict[str, Any] = {name: found.get(name) for name in Batch._fields}
            fields |= {view: under(found, f"{view}/") for view in _DRAWS} | {
                "frames": frames[own],
                "ids": ids[gathered],
            }
            if resident is not None and "x" not in found:
                fields["x"] = resident.cut(under(found, "places/"))
            parts.append(BatchPart(Batch(**fields), frames[gathered], found["weight"], share))
        return Plan(parts, frames, ids, packed["learning_rate"])

    def _negatives(self, batch: Batch[np.ndarray], groups: np.ndarray, share: Share, step: int) -> np.ndarray:
        (own, pool, gathered, _), settings, places = share, self._config.objective, batch.ids[0].size
        rng, rows = (
            generator(self._config.model.seed, Purpose.NEGATIVES, step, pool.start),
            slice(pool.start, pool.stop),
        )
        negatives = self._objective.draw_negatives(batch.frames[rows], batch.ids.shape[1:], groups[rows], rng)
        if len(negatives) >= len(pool):  # Else all rows share one list.
            negatives = take(negatives, own, pool)
        if shift := (gathered.start - pool.start) * places:
            negatives = np.where(negatives == UNUSED, UNUSED, negatives - shift)
        if not self.keeps_shapes or settings.negatives == "row":
            return negatives
        return _filled(negatives, most_negatives(settings.policy, settings.num_negatives, len(pool), places))


def _filled(negatives: np.ndarray, least: int) -> np.ndarray:
    if negatives.shape[1] == (width := least + -least % NEGATIVES_MULTIPLE):
        return negatives
    filled = np.full((len(negatives), width), UNUSED)
    filled[:, : negatives.shape[1]] = negatives
    return filled
