"""InfoNCE over sequences and grids, with one bilinear scorer per predicted step."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.objective.bank import MemoryBank
from cpc.objective.grid import choose_grid_negatives, grid_predictions, grid_targets
from cpc.objective.negatives import Policy, choose_negatives
from cpc.objective.scoring import contrast
from cpc.objective.task import Bank, Task
from encoders.errors import InputError
from encoders.networks.layers import zero_padding


class Tally(NamedTuple):
    """Sums per predicted step, each of shape (horizon,). Sums add up over batches; means do not."""

    predictions: Tensor
    loss: Tensor
    hits: Tensor
    chance_hits: Tensor
    chance_loss: Tensor


class Result(NamedTuple):
    """Holds the loss of a batch, and its sums for each predicted step."""

    loss: Tensor
    """The mean over all predictions, in nats."""
    tally: Tally

    @property
    def accuracy(self) -> Tensor:
        """For each step, this is how often the positive beat every negative, or NaN if none reaches it."""
        return self.tally.hits / self.tally.predictions

    @property
    def chance(self) -> Tensor:
        """For each step, this is the accuracy of guessing."""
        return self.tally.chance_hits / self.tally.predictions


class Pool(NamedTuple):
    """This is a larger batch that supplies the negatives. `negatives` and `ids` then refer to it."""

    gather: Callable[[Tensor], Tensor]
    """From this batch's keys to the pool's."""
    first: int
    """This batch's first row in the pool."""
    lengths: Tensor


class _Pairs(NamedTuple):
    """Every item's predictions, in one order."""

    predictions: Tensor
    """(batch, n, key_dim)."""
    targets: Tensor
    """(n,): the place of each target within its item."""
    step_indices: Tensor
    """(n,)."""
    valid: Tensor
    """(batch, n)."""


class InfoNCE(nn.Module):
    """Picks `z[t + k]` among negatives by the score `z^T W_k c[t]`, for `horizon` steps from `first_step` on.

    On a grid of patches, a step is a row, and each of 1 to 4 `directions` has scorers of its own.

        head = InfoNCE(context_dim=256, latent_dim=64, horizon=12)
        result = head(out.context, out.latent, out.lengths)
        result.loss.backward()  # result.accuracy has one value for each step.

    Args:
        negatives: They come from the own item (`recording` or `image`), items of the same `group`, the whole
            `batch`, half from the own item and half from the others (`mixed`), or on a grid the target's
            `row`. `others` and `group-others` are `batch` and `group` without the own item.
        num_negatives: Each item draws a sample of this size. None takes them all.
        target_dim: `z` is projected to this width before it is scored, which gives `W_k` a low rank.
        similarity: It is `dot`, or `cosine` between `W_k c` and `z`.
        temperature: It divides the scores. None is the root of the scored width for `dot`, and else 0.1.
        masked: `c[t]` picks `z[t]` itself, which must have been hidden from it, wherever `scored` says so.
    """

    def __init__(
        self,
        context_dim: int,
        latent_dim: int,
        horizon: int = 12,
        *,
        first_step: int = 1,
        negatives: Policy = "batch",
        num_negatives: int | None = None,
        similarity: Literal["dot", "cosine"] = "dot",
        temperature: float | None = None,
        target_dim: int | None = None,
        directions: int = 1,
        masked: bool = False,
    ) -> None:
        super().__init__()
        if negatives not in get_args(Policy):
            raise InputError(f"negatives must be one of {', '.join(get_args(Policy))}, not {negatives!r}.")
        if similarity not in ("dot", "cosine"):
            raise InputError(f"similarity must be dot or cosine, not {similarity!r}.")
        sizes = (horizon, first_step, num_negatives, temperature, target_dim)
        if not all(value is None or value > 0 for value in sizes):
            raise InputError(
                "horizon, first_step, num_negatives, temperature and target_dim must be positive."
            )
        if directions not in (1, 2, 3, 4) or context_dim % directions:
            raise InputError(f"directions must be 1 to 4 and divide context_dim, not {directions}.")
        first_step, horizon = (0, 1) if masked else (first_step, horizon)
        self.steps, self.directions = range(first_step, first_step + horizon), directions
        self.negatives, self.num_negatives = negatives, num_negatives
        self.context_dim, self.latent_dim, self.key_dim = context_dim, latent_dim, target_dim or latent_dim
        self.similarity = similarity
        self.vocabulary_size = 0
        """The trainer's, for tokens; see `Task.symbols`."""
        self.temperature = temperature or (0.1 if similarity == "cosine" else self.key_dim**0.5)
        self.scorers = nn.Linear(context_dim // directions, directions * horizon * self.key_dim, bias=False)
        self.project: nn.Module = (
            nn.Linear(latent_dim, target_dim, bias=False) if target_dim else nn.Identity()
        )

    def forward(
        self,
        context: Tensor,
        latent: Tensor,
        lengths: Tensor | None = None,
        *,
        groups: Tensor | None = None,
        ids: Tensor | None = None,
        bank: MemoryBank | None = None,
        rng: np.random.Generator | None = None,
        scored: Tensor | None = None,
    ) -> Result:
        """Give the loss of predicting latent (batch, frames, latent_dim) from its context.

        Grids are (batch, rows, cols, dim), with the directions' contexts side by side.
        lengths: (batch,) valid frames. A grid has no padding.
        groups: (batch,) integers, for `negatives="group"`.
        scored: (batch, frames) or (batch, rows, cols) booleans, for `masked`.
        ids, bank, rng: the trainer's; see `score`. By default, torch's global generator seeds the sample.
        """
        expected = (self.context_dim, self.latent_dim)
        if latent.ndim not in (3, 4) or (context.shape, latent.shape) != tuple(
            (*latent.shape[:-1], dim) for dim in expected
        ):
            raise InputError(
                f"Expected context (batch, frames, {expected[0]}) and latent (batch, frames, {expected[1]}), "
                f"or rows and cols in place of frames; got {tuple(context.shape)} and {tuple(latent.shape)}."
            )
        if (None if scored is None else scored.shape) != (None if self.steps[0] else latent.shape[:-1]):
            raise InputError(f"`scored` goes with masked=True, and has the shape {tuple(latent.shape[:-1])}.")
        batch, frames = latent.shape[:2]
        counts = np.full(batch, frames) if lengths is None else torch.as_tensor(lengths).numpy(force=True)
        least = frames if latent.ndim == 4 else 0
        if counts.shape != (batch,) or counts.min() < least or counts.max() > frames:
            raise InputError(
                f"lengths must be {batch} counts of frames (not samples), {least} to {frames} each."
            )
        if counts.max() <= self.steps[0]:
            raise InputError(f"Nothing to predict: no item is longer than {self.steps[0]} frames or rows.")
        labels = None if groups is None else torch.as_tensor(groups).numpy(force=True)
        if self.negatives.startswith("group") and (labels is None or labels.shape != (batch,)):
            raise InputError(
                f'negatives="{self.negatives}" needs `groups`: {batch} integers, one for each item.'
            )
        if rng is None:
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
        negatives = self.draw_negatives(counts, latent.shape[1:-1], labels, rng)
        return self.score(
            context,
            latent,
            torch.from_numpy(counts),
            torch.from_numpy(negatives),
            ids=ids,
            bank=bank,
            scored=scored,
        )

    def draw_negatives(
        self, lengths: np.ndarray, shape: Sequence[int], groups: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Choose addresses for `score`. An item's latents have the `shape` (frames,) or (rows, cols)."""
        policy, sample = self.negatives, self.num_negatives
        if len(shape) == 2:
            grid = (len(lengths), shape[0], shape[1])
            return choose_grid_negatives(policy, sample, grid, self.steps, self.directions, groups, rng)
        if policy == "row" or self.directions > 1:
            raise InputError('negatives="row" and several directions need grids (batch, rows, cols, dim).')
        return choose_negatives(policy, sample, lengths, shape[0], groups, rng)

    def score(
        self,
        context: Tensor,
        latent: Tensor,
        lengths: Tensor,
        negatives: Tensor,
        *,
        ids: Tensor | None = None,
        bank: MemoryBank | None = None,
        pool: Pool | None = None,
        symbols: Tensor | None = None,
        scored: Tensor | None = None,
    ) -> Result:
        """Give the loss for negatives that are already chosen.

        ids: (batch, frames) non-negative names of the frames. Where windows overlap, or the bank holds
            an older copy of a target, equal ids keep the positive out of its own negatives.
        symbols: (batch, frames). With them, `latent` is a table for each item, and these pick the targets.
        """
        device, places = latent.device, latent.shape[1:-1].numel()
        lengths, negatives = lengths.to(device), negatives.to(device)
        if self.similarity == "dot":
            context = context / self.temperature
        if latent.ndim == 3:
            context, latent = (
                zero_padding(context, lengths),
                zero_padding(latent, lengths if symbols is None else None),
            )
        pairs = self._pairs(context, lengths, scored)
        targets = pairs.targets if symbols is None else symbols[:, pairs.targets]
        queries = pairs.predictions
        if self.similarity == "cosine":
            queries = self.comparable(queries) / self.temperature

        pool = pool or Pool(lambda keys: keys, 0, lengths)
        keys = pool.gather(self.keys(latent)).flatten(0, -2)
        # Queries that share their negatives form a block: an item, or one row of an image's predictions.
        blocks, valid = max(len(latent), len(negatives)), pairs.valid.to(keys.dtype)
        addresses = torch.arange(len(keys), device=device)
        task = Task(
            positives=(addresses[::places, None][pool.first : pool.first + len(latent)] + targets).view(
                blocks, -1
            ),
            weights=(valid / valid.sum().clamp_min(1)).reshape(blocks, -1),
            negatives=negatives,
            ids=addresses if ids is None else ids.flatten(),
            bank=None
            if bank is None
            else Bank(bank.latents.to(keys.dtype), bank.ids, bank.weight, bank.hardest),
            symbols=0 if ids is None else self.vocabulary_size,
        )
        if bank is not None:
            # See MemoryBank. Padding is zero here.
            keys = keys - keys.sum(0) / (pool.lengths.sum() * (places // latent.shape[1]))
        scores = contrast(queries.reshape(blocks, -1, self.key_dim), keys, task)

        terms = torch.stack([torch.ones_like(scores.losses), *scores[1:]]).view(-1, *valid.shape)
        by_step = pairs.step_indices[:, None] == torch.arange(len(self.steps), device=device)
        return Result(scores.loss, Tally(*((terms * valid).sum(1)[..., None] * by_step).sum(1)))

    def positive_pairs(
        self, context: Tensor, latent: Tensor, lengths: Tensor, scored: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Give every prediction and its target, both (n, key_dim)."""
        pairs = self._pairs(context, lengths.to(latent.device), scored)
        valid = pairs.valid.bool()
        return pairs.predictions[valid], self.keys(latent).flatten(1, -2)[:, pairs.targets][valid]

    def keys(self, latent: Tensor) -> Tensor:
        """Give latents as they are compared, and as a bank stores them."""
        return self.comparable(self.project(latent))

    def comparable(self, vectors: Tensor) -> Tensor:
        """Give vectors in at least float32, and of unit length for the cosine."""
        keys = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
        return keys if self.similarity == "dot" else F.normalize(keys, dim=-1)

    def _pairs(self, context: Tensor, lengths: Tensor, scored: Tensor | None) -> _Pairs:
        pairs = self._sequence_pairs(context, lengths) if context.ndim == 3 else self._grid_pairs(context)
        return (
            pairs
            if scored is None
            else pairs._replace(valid=pairs.valid * scored.to(context.device).flatten(1))
        )

    def _sequence_pairs(self, context: Tensor, lengths: Tensor) -> _Pairs:
        frames, horizon = context.shape[1], len(self.steps)
        anchors = frames - self.steps[0]
        index = torch.arange(anchors * horizon, device=context.device)
        targets = index // horizon + index % horizon + self.steps[0]
        predictions = self.scorers(context[:, :anchors]).view(len(context), -1, self.key_dim)
        return _Pairs(predictions, targets.clamp_max(frames - 1), index % horizon, targets < lengths[:, None])

    def _grid_pairs(self, context: Tensor) -> _Pairs:
        scorers = self.scorers.weight.view(self.directions, len(self.steps), self.key_dim, -1)
        predictions = grid_predictions(context, scorers, self.steps)
        shape = (context.shape[1], context.shape[2])
        targets = grid_targets(shape, self.steps, self.directions, context.device)
        step_indices = torch.cat([torch.full_like(each, index) for index, each in enumerate(targets)])
        return _Pairs(
            predictions, torch.cat(targets), step_indices, predictions.new_ones(predictions.shape[:2])
        )
