"""The bar distribution: uniform within each bin, and half-normal in the two outer ones."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


def equal_mass_edges(samples: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Give the bins - 1 inner edges, and the two tails' scales."""
    edges = samples.quantile(torch.linspace(0, 1, bins + 1).to(samples)[1:-1])
    edges = edges + 1e-6 * torch.arange(bins - 1).to(samples)
    beyond = (edges[0] - samples[samples <= edges[0]], samples[samples >= edges[-1] - 1e-3] - edges[-1])
    return edges, torch.stack([each.square().mean().sqrt() for each in beyond]).clamp_min(1e-3)


class Bars(NamedTuple):
    """Holds a distribution of (y - centre) / scale for each row of `logits` (..., bins)."""

    logits: Tensor
    edges: Tensor
    tails: Tensor
    centre: Tensor
    scale: Tensor

    def log_density(self, y: Tensor) -> Tensor:
        """Give the logarithm of the density at y."""
        _, bins, excess = self._place(y)
        widths = self.edges.diff()[(bins - 1).clamp(0, len(self.edges) - 2)]
        outer = math.log(HALF_NORMAL_MEAN) - self.tails[(bins > 0).long()].log() - excess.square() / 2
        within = torch.where(self._is_outer(bins), outer, -widths.log())
        return _at(self.logits.log_softmax(-1), bins) + within - self.scale.log()

    def cdf(self, y: Tensor) -> Tensor:
        """Give the probability of a value below y."""
        z, bins, excess = self._place(y)
        inner, masses = (bins - 1).clamp(0, len(self.edges) - 2), self.logits.softmax(-1)
        outer = torch.where(bins > 0, torch.erf(excess / 2**0.5), torch.erfc(excess / 2**0.5))
        share = torch.where(self._is_outer(bins), outer, (z - self.edges[inner]) / self.edges.diff()[inner])
        return _at(masses.cumsum(-1) - masses, bins) + share * _at(masses, bins)

    def quantile(self, level: float) -> Tensor:
        """Give the value below which that share of the probability lies."""
        masses = self.logits.softmax(-1)
        bins = (masses.cumsum(-1) < level).sum(-1).clamp_max(len(self.edges))
        share = ((level - _at(masses.cumsum(-1) - masses, bins)) / _at(masses, bins)).clamp(0, 1)
        inner = (bins - 1).clamp(0, len(self.edges) - 2)
        low = self.edges[0] + self.tails[0] * torch.special.ndtri(share / 2)
        high = self.edges[-1] - self.tails[1] * torch.special.ndtri((1 - level) / masses[..., -1] / 2)
        within = self.edges[inner] + share * self.edges.diff()[inner]
        return self.centre + self.scale * torch.where(
            self._is_outer(bins), torch.where(bins > 0, high, low), within
        )

    def mean(self) -> Tensor:
        """Give the expected value."""
        reach = HALF_NORMAL_MEAN * self.tails
        middles = [
            self.edges[:1] - reach[0],
            (self.edges[1:] + self.edges[:-1]) / 2,
            self.edges[-1:] + reach[1],
        ]
        return self.centre + self.scale * (self.logits.softmax(-1) @ torch.cat(middles))

    def _place(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The standardised value, its bin, and in an outer one how many tail scales it lies out."""
        z = (y - self.centre) / self.scale
        bins = torch.bucketize(z.contiguous(), self.edges)
        return (
            z,
            bins,
            torch.where(bins > 0, (z - self.edges[-1]) / self.tails[1], (self.edges[0] - z) / self.tails[0]),
        )

    def _is_outer(self, bins: Tensor) -> Tensor:
        return (bins == 0) | (bins == len(self.edges))


def _at(values: Tensor, bins: Tensor) -> Tensor:
    return values.expand(*bins.shape, -1).gather(-1, bins[..., None])[..., 0]
