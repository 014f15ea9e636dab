"""Drawing batches from a corpus.

A batch depends on its random generator alone, so nothing has to be replayed.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from cpc.data.device_jpeg import Jpeg
from cpc.data.teacher_targets import TeacherRows

Cutter = Literal["host", "device", "jpeg"]
"""Who fills in a batch: the host, the device from its copy of the corpus, or the host but for JPEG files."""


class HostBatch(NamedTuple):
    """Windows or images as they were drawn, before any augmentation."""

    x: np.ndarray
    """(batch, time, channels), zero past each length; or images (batch, side, side, bands), of length 1."""
    lengths: np.ndarray
    sources: np.ndarray
    """The file that each window came from."""
    groups: np.ndarray
    first_ids: np.ndarray
    """Frame `t` of a window has the id `first_id + t`: the same moment has the same id in every batch."""
    places: dict[str, np.ndarray] | None = None
    """For `Resident.cut`. With them, x has only its shape."""
    jpegs: dict[int, Jpeg] | None = None
    """By row. Those rows of x are left to the device."""
    partners: np.ndarray | None = None
    """See `Batch.partners`."""
    backgrounds: np.ndarray | None = None
    """The run's stock of other windows, as the encoder reads them, which augmentation may mix in."""
    starts: np.ndarray | None = None
    """The sample of its source at which each window starts."""
    teacher: TeacherRows | None = None


class Sampler(Protocol):
    """Draws the batches of one split."""

    reads_own_rows: bool
    """Whether each rank reads only its own rows of a batch."""

    @property
    def problems(self) -> dict[int, str]:
        """These are the faults that reading has met so far, by source."""

    @property
    def epoch(self) -> float:
        """This is how many windows or images cover the split once."""

    def add_problems(self, problems: dict[int, str]) -> None:
        """Take note of the faults that a worker process has met."""

    def pieces(self) -> list[np.ndarray]:
        """Give what a device must hold to cut the batches itself, or nothing where it cannot."""

    def draw(
        self,
        rng: np.random.Generator,
        size: int,
        per_group: int = 1,
        rows: Sequence[int] | None = None,
        cutter: Cutter = "host",
    ) -> HostBatch:
        """Draw at random, in runs of `per_group` that share a group. Only `rows` are read, if given."""

    def spread(self, rng: np.random.Generator, size: int) -> HostBatch:
        """Draw from as many different files as there are, for validation."""


def left_to_device(shape: tuple[int, ...], **places: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Give `HostBatch.x` and `HostBatch.places`. The shape travels as that of an array with no numbers."""
    return np.ndarray(shape, np.uint8, b"\0", 0, [0] * len(shape)), places | {
        "shape": np.empty((*shape, 0), np.uint8)
    }
