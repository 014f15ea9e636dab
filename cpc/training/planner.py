"""The host's half of an update: this rank's rows of the batch and of every random choice, as arrays."""

import numpy as np

from cpc.data.windows import HostBatch
from cpc.objective.masked import Masks, draw_masks
from cpc.objective.negatives import UNUSED, most_negatives
from cpc.runtime.randomness import Purpose, generator
from cpc.training.feeds import Feed
from cpc.training.schedule import learning_rate
from cpc.training.shares import Part, take, take_all

# Tensor cores read rows whose length is a multiple of this.
NEGATIVES_MULTIPLE = 8


def plan_update(
    feed: Feed, parts: list[Part], batch: HostBatch, step: int, keeps_shapes: bool
) -> dict[str, np.ndarray]:
    """The entries of part `n` are called `n/...`. `frames` and `ids` cover the global batch.

    With `keeps_shapes`, the shapes follow from the global batch's alone, so that a few graphs serve a run.
    """
    config, everything = feed.config, range(len(batch.x))
    inputs, objective = feed.inputs(batch, step), config.objective
    if batch.places is not None:
        del inputs["x"]
        inputs |= {f"places/{name}": values for name, values in batch.places.items()}
    frames, ids = inputs.pop("frames"), inputs.pop("ids")
    predictions = np.maximum(frames[:, None] - np.arange(objective.steps.start, objective.steps.stop), 0).sum(
        1
    )
    if config.model.network.is_masked:
        masks = masks_for(feed, frames, ids.shape[1], generator(config.model.seed, Purpose.MASKS, step))
        inputs, predictions = inputs | masks._asdict(), masks.scored.reshape(len(frames), -1).sum(1)
    plan = {"frames": frames, "ids": ids, "learning_rate": np.array(learning_rate(config.schedule, step))}
    for number, (own, pool, gathered, _) in enumerate(parts):
        rng = generator(config.model.seed, Purpose.NEGATIVES, step, pool.start)
        negatives = feed.negatives(
            take(frames, pool, everything), take(batch.groups, pool, everything), ids.shape[1], rng
        )
        if len(negatives) >= len(pool):  # Else all rows share one list.
            negatives = take(negatives, own, pool)
        if shift := (gathered.start - pool.start) * ids.shape[1]:
            negatives = np.where(negatives == UNUSED, UNUSED, negatives - shift)
        if keeps_shapes and objective.negatives != "row":
            negatives = _filled(
                negatives,
                most_negatives(objective.negatives, objective.num_negatives, len(pool), ids.shape[1]),
            )
        part = take_all(inputs, own, everything) | {
            "negatives": negatives,
            # With padding, equal numbers of windows are unequal shares of the mean loss.
            "weight": np.array(take(predictions, own, everything).sum() / predictions.sum()),
        }
        plan |= {f"{number}/{name}": values for name, values in part.items()}
    return plan


def _filled(negatives: np.ndarray, least: int) -> np.ndarray:
    if negatives.shape[1] == (width := least + -least % NEGATIVES_MULTIPLE):
        return negatives
    filled = np.full((len(negatives), width), UNUSED)
    filled[:, : negatives.shape[1]] = negatives
    return filled


def masks_for(feed: Feed, frames: np.ndarray, places: int, rng: np.random.Generator) -> Masks:
    shape = (frames[0], places // frames[0]) if feed.config.model.kind == "image" else (places,)
    objective, overlap = feed.config.objective, feed.model.encoder.geometry.first_disjoint_step - 1
    return draw_masks(frames, shape, objective.mask_span, objective.mask_share, overlap, rng)
