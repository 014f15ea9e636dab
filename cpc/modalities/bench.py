"""A model under test, and the noise that it is fed. Time, or the rows of an image, are always axis 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from cpc.runtime.device import allowing_tf32
from encoders.models.build import Model
from encoders.models.image import ImageModel
from encoders.models.series import SeriesModel
from encoders.models.tokens import TokenModel

# A change below this share of the features' size is rounding.
ROUNDING = 1e-4


class Check(NamedTuple):
    name: str
    passed: bool | None
    """None where the check does not apply."""
    value: float | None
    limit: float | None
    """The highest `value` that passes."""
    detail: str


def judge(name: str, value: float, limit: float, finding: str, remedy: str) -> Check:
    """NaN fails."""
    passed = bool(value <= limit)
    return Check(name, passed, value, limit, finding if passed else f"{finding} {remedy}")


def change(before: Tensor, after: Tensor) -> float:
    """The largest difference, as a share of the root mean square."""
    return float((after - before).abs().max() / (before.square().mean().sqrt() + 1e-12))


def worst(values: list[float]) -> float:
    return float(torch.tensor(values).max())  # Unlike Python's max, this keeps a NaN.


class Bench:
    def __init__(self, model: Model, device: torch.device) -> None:
        self.model, self.device, self.geometry = model, device, model.encoder.geometry
        self.is_grid, self.generator = isinstance(model, ImageModel), torch.Generator().manual_seed(0)

    def noise(self, items: int, frames: int, columns: int = 1) -> Tensor:
        """Every number is independent of every other."""
        length = self.geometry.samples(frames)
        if isinstance(self.model, ImageModel):
            return torch.rand(items, length, self.geometry.samples(columns), 3, generator=self.generator)
        shape = (items, length, self.model.channels)
        if isinstance(self.model, TokenModel):
            return torch.randint(self.model.size, shape, generator=self.generator)
        return self._in_its_units(0.1 * torch.randn(shape, generator=self.generator))

    def unlike(self, x: Tensor) -> Tensor:
        """Other noise, with another mean and spread too, so that it also moves a norm's statistics."""
        if isinstance(self.model, TokenModel):
            return (
                x + torch.randint(1, max(2, self.model.size), x.shape, generator=self.generator)
            ) % self.model.size
        return self._in_its_units(0.2 + 0.8 * torch.rand(x.shape, generator=self.generator) ** 3)

    def _in_its_units(self, x: Tensor) -> Tensor:
        if not isinstance(self.model, SeriesModel):
            return x
        scaler = self.model.encoder.scaler
        return scaler.mean.cpu() + 5 * scaler.deviation.cpu() * x

    def encode(self, x: Tensor) -> Tensor:
        with self._same_dropout():
            x = x.to(next(self.model.parameters())) if x.is_floating_point() else x.to(self.device)
            return (
                self.model.latents(x) if isinstance(self.model, ImageModel) else self.model.encoder(x)
            ).cpu()

    def summarise(self, latent: Tensor, visible: int | None = None) -> Tensor:
        """A bidirectional context sees only the first `visible` frames or rows."""
        masking = {}
        if visible is not None and self.model.spec.network.is_masked:
            masking["hidden"] = torch.zeros(latent.shape[:-1], dtype=torch.bool, device=self.device)
            masking["hidden"][:, visible:] = True
        with self._same_dropout():
            context = self.model.context(latent.to(self.device), **masking)
            return (context if self.is_grid else context[0]).cpu()

    def downwards(self, latent: Tensor, visible: int | None = None) -> Tensor:
        """The context that runs along axis 1."""
        return self.summarise(latent, visible)[..., : self.model.spec.network.context_dim]

    def modes(self) -> Iterator[None]:
        """Training mode, and then evaluation mode."""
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
    """The model is left as it was found, running statistics included."""
    home, modes = next(model.parameters()).device, {module: module.training for module in model.modules()}
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    with torch.no_grad():
        try:
            with allowing_tf32(device, False):
                yield Bench(model.to(device).eval(), device)
        finally:
            for name, buffer in model.to(home).named_buffers():
                if name in buffers:
                    buffer.copy_(buffers[name])
            for module, training in modes.items():
                module.training = training
