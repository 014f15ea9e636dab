"""One pass of a teacher over the training split. Its reduced features are kept in the cache."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cpc.data.cache import Made, Recipe, cached
from cpc.data.cache_files import cache_name, require_space
from cpc.data.compact import Picked
from cpc.data.items import Items
from cpc.data.teacher_targets import TeacherTargets
from cpc.modalities.setup import Setup
from cpc.modalities.teacher_input import TeacherInput
from cpc.objective.table import takes_pairs
from cpc.training.precision import autocast, teacher_precision
from encoders.errors import InputError
from encoders.messages import counted
from encoders.models.sequence import SequenceModel

log = logging.getLogger(__name__)

LAYOUT_VERSION = 1
# The principal components are those of about so many rows, from at most so many stretches.
SAMPLED_ROWS, SAMPLED_STRETCHES, ROWS_A_STRETCH = 8192, 2048, 256
LARGEST_HALF = 6e4


def principal_components(rows: Tensor, dim: int) -> Tensor:
    """Give the affine map (width + 1, dim) to the principal components of the standardised rows."""
    rows = rows.double()
    mean, deviation = rows.mean(0), rows.std(0, correction=0)
    deviation = deviation.clamp_min(1e-3 * float(deviation.mean()) + 1e-12)
    scaled = (rows - mean) / deviation
    axes = torch.linalg.eigh(scaled.T @ scaled)[1].flip(1)[:, :dim]
    # Their signs are arbitrary, and a run that resumes on another machine must find the same ones.
    matrix = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign() / deviation[:, None]
    return torch.cat([matrix, -mean[None] @ matrix]).float()


class TeacherPass:
    """Computes only what the cache lacks. `digest` is that of the teacher's weights."""

    def __init__(
        self, setup: Setup, given: TeacherInput, dim: int, digest: str, device: torch.device
    ) -> None:
        config, stretches = setup.config, given.stretches
        self._given, self._dim, self._device = given, dim, device
        self._precision = teacher_precision(config, given.teacher, device)
        # Such an objective learns what changes within a recording, so what lasts is left out.
        self._centres = (
            config.objective.negatives == "recording"
            and not takes_pairs(config.model)
            and isinstance(setup.model, SequenceModel)
        )
        digests = [next(iter(spans)).digest for spans in setup.seen.spans()]
        extents = zip(
            *(each.tolist() for each in (stretches.numbers, stretches.starts, stretches.lengths)), strict=True
        )
        self._parts = [f"|{digests[number]}:{start}+{length}" for number, start, length in extents]
        self._files = Picked(Items.of(setup.seen.items).files, stretches.numbers)
        self._settings = [LAYOUT_VERSION, digest, given.layers, dim, self._centres, given.settings]
        self._sampled: dict[int, Tensor] = {}

    def targets(self, folder: Path) -> TeacherTargets:
        """Give the targets, mapped from a cache in this folder."""
        projection, stretches, row_bytes = self._projection(folder), self._given.stretches, 2 * self._dim
        waiting: Iterator[Iterable[Tensor]] = iter(())

        def prepare(numbers: list[int], own: Path) -> None:
            nonlocal waiting
            rows = (stretches.lengths[numbers] / self._given.step + 1).sum()
            require_space(own, rows * row_bytes, "The teacher's pass", ", or lower --teacher-dim")
            log.info("The teacher reads %s of the training split, once.", counted(len(numbers), "item"))
            waiting = self._given.features([number for number in numbers if number not in self._sampled])

        def content(number: int) -> Iterator[bytes]:
            pieces = [self._sampled.pop(number)] if number in self._sampled else self._next(waiting)
            for piece in pieces:
                reduced = torch.addmm(projection[-1], piece, projection[:-1])
                yield reduced.clamp(-LARGEST_HALF, LARGEST_HALF).half().numpy().tobytes()

        def make(number: int) -> Made:
            return 0, content(number)

        settings = [*self._settings, hashlib.sha256(projection.numpy().tobytes()).hexdigest()]
        recipe = Recipe("teacher", "a teacher's features", settings, np.int8, make, prepare, per_thread=0)
        found = cached(recipe, self._files, folder, self._parts)
        table = found.content.view(np.int16).reshape(-1, self._dim)
        rows = found.offsets // row_bytes, found.sizes // row_bytes
        return TeacherTargets.of(table, stretches, rows, self._given.first, self._given.step)

    def _projection(self, folder: Path) -> Tensor:
        """It is cached too, because it takes part of a pass."""
        numbers = np.random.default_rng(0).permutation(len(self._parts))[:SAMPLED_STRETCHES].tolist()

        def content() -> Iterator[bytes]:
            yield principal_components(self._sample(numbers), self._dim).numpy().tobytes()

        recipe = Recipe(
            "teacher-axes",
            "a teacher's principal components",
            self._settings,
            np.int8,
            lambda _: (0, content()),
            per_thread=0,
        )
        part = cache_name([self._parts[number] for number in numbers], [])
        found = cached(recipe, [self._files[0]], folder, [part]).bytes_of(0)
        return torch.from_numpy(found.copy().view(np.float32).reshape(-1, self._dim))

    def _sample(self, numbers: Sequence[int]) -> Tensor:
        most, waiting = max(ROWS_A_STRETCH, SAMPLED_ROWS // len(numbers)), self._given.features(numbers)
        rows: list[Tensor] = []
        log.info(
            "Finding the principal components of the teacher's layers %s.", ", ".join(self._given.layers)
        )
        for number in numbers:
            first, *second = islice(self._next(waiting), 2)
            rows.append(first[:: -(-len(first) // most)].clone())
            if not second and len(first) <= 4 * most:  # The pass then need not compute it again.
                self._sampled[number] = first
            if sum(map(len, rows)) >= SAMPLED_ROWS:
                break
        return torch.cat(rows)

    def _next(self, waiting: Iterator[Iterable[Tensor]]) -> Iterator[Tensor]:
        """The pieces of the next stretch. Only the teacher runs in half precision."""
        with autocast(self._precision, self._device):
            pieces = iter(next(waiting))
        while True:
            with autocast(self._precision, self._device):
                if (piece := next(pieces, None)) is None:
                    return
            if not piece.isfinite().all():
                raise InputError("The --teacher gives features that are not finite. Try --precision fp32.")
            yield piece - piece.mean(0) if self._centres else piece
