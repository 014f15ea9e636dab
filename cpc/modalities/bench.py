"""A model under test, and the noise that it is fed. Time, or the rows of an image, are always axis 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.modalities.settings import Settings
from cpc.modalities.table import modality_of
from cpc.runtime.device import allowing_tf32
from encoders.models.base import Model
from encoders.models.output import Output
from encoders.networks.numerics import evaluating

# A change below this share of the features' size is rounding.
ROUNDING = 1e-4


class Check(NamedTuple):
    """Holds the result of one check of the audit."""

    name: str
    passed: bool | None
    """None where the check does not apply."""
    value: float | None
    limit: float | None
    """The highest `value` that passes."""
    detail: str


def judge(name: str, value: float, limit: float, finding: str, remedy: str) -> Check:
    """Pass a check if its value is within the limit. NaN fails."""
    passed = bool(value <= limit)
    return Check(name, passed, value, limit, finding if passed else f"{finding} {remedy}")


def change(before: Tensor, after: Tensor) -> float:
    """Give the largest difference, as a share of the root mean square."""
    return float((after - before).abs().max() / (before.square().mean().sqrt() + 1e-12))


def worst(values: list[float]) -> float:
    """Give the highest value, or NaN if there is one."""
    return float(torch.tensor(values).max())  # Unlike Python's max, this keeps a NaN.


class Bench:
    """Feeds a model of sequences noise. A kind of input subclasses it where its input differs."""

    is_grid = False
    unit = "samples"

    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model, device
        self.geometry = model.geometry if model.name else model.encoder.geometry
        self.generator = torch.Generator().manual_seed(0)

    @staticmethod
    def settings_for(encoder: nn.Module, channels: int) -> Settings:
        """Give the settings of a model around a user's encoder, when there is no run to take them from."""
        return {"sample_rate": 16_000, "channels": channels, "context_delay": 0}

    def noise(self, items: int, frames: int, columns: int = 1) -> Tensor:
        """Draw input in which every number is independent of every other."""
        shape = (items, self.geometry.samples(frames), self.model.channels)
        return self.in_its_units(0.1 * torch.randn(shape, generator=self.generator))

    def training_noise(self) -> Tensor:
        """Draw a small batch of a shape that training could meet."""
        return self.noise(2, 7)

    def portable_noise(self, items: int, frames: int) -> dict[str, Tensor]:
        """Draw the named inputs of `Model.portable`, with some padding."""
        x = self.model.checked(F.pad(self.noise(items, frames), (0, 0, 0, 1)))
        return {"x": x, "lengths": torch.linspace(x.shape[1] // 2, x.shape[1], items).long()}

    def unlike(self, x: Tensor) -> Tensor:
        """Draw other noise, with another mean and spread too, so that it also moves a norm's statistics."""
        return self.in_its_units(0.2 + 0.8 * torch.rand(x.shape, generator=self.generator) ** 3)

    def in_its_units(self, x: Tensor) -> Tensor:
        """Scale noise to what the model expects."""
        return x

    def latents(self, x: Tensor) -> Tensor:
        """Encode noise that is on the device."""
        return self.model.encoder(x)

    def whole_and_in_pieces(self) -> tuple[Output, list[Tensor]]:
        """Compute latents and contexts once as training does, and once as inference does."""
        x = self.noise(2, 40 + self.model.spec.network.context_delay)
        blocks = [[block.numpy() for block in item.split(7 * self.geometry.hop)] for item in x]
        pieces = [
            torch.stack([torch.cat(list(self.model.pieces(item, layer))) for item in blocks])
            for layer in ("latent", "context")
        ]
        return self.model(x.to(self.device)), pieces

    def further_checks(self) -> list[Check]:
        """Run the checks that only this kind has."""
        return []

    def encode(self, x: Tensor) -> Tensor:
        """Encode noise, with the same dropout every time. The latents are on the CPU."""
        with self._same_dropout():
            return self.latents(self.model.placed(x)).cpu()

    def summarise(self, latent: Tensor, visible: int | None = None) -> Tensor:
        """Compute contexts. A bidirectional context sees only the first `visible` frames or rows."""
        masking = {}
        if visible is not None and self.model.spec.network.is_masked:
            masking["hidden"] = torch.zeros(latent.shape[:-1], dtype=torch.bool, device=self.device)
            masking["hidden"][:, visible:] = True
        with self._same_dropout():
            context = self.model.context(latent.to(self.device), **masking)
            return (context if self.is_grid else context[0]).cpu()

    def downwards(self, latent: Tensor, visible: int | None = None) -> Tensor:
        """Compute the context that runs along axis 1."""
        return self.summarise(latent, visible)[..., : self.model.spec.network.context_dim]

    def modes(self) -> Iterator[None]:
        """Put the model in training mode, and then in evaluation mode."""
        for training in (True, False):
            self.model.train(training)
            yield

    @contextmanager
    def _same_dropout(self) -> Iterator[None]:
        devices = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(devices, device_type=self.device.type if devices else "cuda"):
            yield


@contextmanager
def on_bench(model: Model, device: torch.device) -> Iterator[Bench]:
    """Lend a model to its kind's bench. It is left as it was found, running statistics included."""
    home = next(model.parameters()).device
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    with torch.no_grad(), evaluating(model), allowing_tf32(device, False):
        try:
            yield modality_of(model.spec.kind).bench(model.to(device), device)
        finally:
            for name, buffer in model.to(home).named_buffers():
                if name in buffers:
                    buffer.copy_(buffers[name])
