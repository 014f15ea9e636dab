"""Which input samples each frame sees."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from encoders.errors import InputError


@dataclass(frozen=True)
class Geometry:
    """Frame `t` sees the `receptive_field` samples from `t * hop - padding` on.

    `padding` is the number of zeros imagined at each end of the input.

        geometry = Geometry(hop=160, receptive_field=400)  # 25 ms every 10 ms, at 16 kHz
        geometry.frames(16_000)  # 98
    """

    hop: int
    receptive_field: int
    padding: int = 0

    def __post_init__(self) -> None:
        if self.hop < 1 or not 0 <= 2 * self.padding < self.receptive_field:
            raise InputError(f"{self} needs hop >= 1 and 0 <= 2 * padding < receptive_field.")

    @classmethod
    def of_stack(cls, layers: Iterable["Geometry"]) -> "Geometry":
        """Give the geometry of layers applied one after another."""
        hop, field, padding = 1, 1, 0
        for layer in layers:
            field += (layer.receptive_field - 1) * hop
            padding += layer.padding * hop
            hop *= layer.hop
        return cls(hop, field, padding)

    @property
    def min_samples(self) -> int:
        """This is the shortest input that gives a frame."""
        return self.receptive_field - 2 * self.padding

    @property
    def look_ahead(self) -> float:
        """This is how many samples a frame sees past its centre."""
        return self.receptive_field / 2

    @property
    def first_disjoint_step(self) -> int:
        """This is the smallest `k` for which frames `t` and `t + k` share no sample."""
        return -(-self.receptive_field // self.hop)

    @property
    def edge_frames(self) -> int:
        """This is how many frames at each end may see padding."""
        return -(-self.padding // self.hop)

    def frames(self, samples: Any) -> Any:
        """Give the frame count for a number, array or tensor of sample counts."""
        return ((samples - self.min_samples) // self.hop + 1) * (samples >= self.min_samples)

    def samples(self, frames: int) -> int:
        """Give the shortest input that gives `frames` frames."""
        return self.min_samples + (frames - 1) * self.hop

    def centres(self, frames: Any) -> Any:
        """Give the centre, in samples, of the frames with these indices."""
        return frames * self.hop - self.padding + self.receptive_field / 2


@dataclass(frozen=True)
class DelayedGeometry(Geometry):
    """These frames keep their centres, but their field reaches `delay` more samples into the future."""

    delay: int = 0

    @classmethod
    def of(cls, latents: Geometry, frames: int) -> "DelayedGeometry":
        """Give the geometry of contexts that are reported so many `frames` after their latents."""
        delay = frames * latents.hop
        return cls(latents.hop, latents.receptive_field + delay, latents.padding, delay)

    @property
    def look_ahead(self) -> float:
        return super().look_ahead + self.delay / 2

    def centres(self, frames: Any) -> Any:
        return super().centres(frames) - self.delay / 2
