"""Measures of a representation, and what they say about a run."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Before this many updates, a run that is still at chance may just be warming up.
PATIENCE_STEPS = 200


def effective_rank(vectors: Tensor) -> float:
    """Give exp of the entropy of the centred singular values (Roy and Vetterli 2007), or 0 for a point."""
    vectors = vectors.cpu().double()
    centred = vectors - vectors.mean(0)
    if not centred.isfinite().all() or centred.norm() <= 1e-6 * vectors.norm():
        return 0.0
    narrow = centred if len(centred) >= centred.shape[1] else centred.T
    singular = torch.linalg.eigvalsh(narrow.T @ narrow).clamp_min(0).sqrt()
    return torch.special.entr(singular / singular.sum()).sum().exp().item()


def alignment(first: Tensor, second: Tensor) -> float:
    """Give the mean squared distance within pairs on the unit sphere (Wang and Isola 2020, alpha = 2)."""
    return (F.normalize(first, dim=1) - F.normalize(second, dim=1)).square().sum(1).mean().item()


def uniformity(vectors: Tensor) -> float:
    """Give log of the mean of exp(-2 d^2) between points on the unit sphere (Wang and Isola 2020)."""
    if len(vectors) < 2:
        return math.nan
    squared_distances = torch.pdist(F.normalize(vectors.cpu(), dim=1)).square()
    return squared_distances.mul_(-2).exp_().mean(dtype=torch.float64).log().item()


def diagnose(row: dict[str, Any], latent_dim: int) -> str | None:
    """Say what is wrong with a run whose latest metrics are `row`, if anything."""
    if row["step"] < PATIENCE_STEPS:
        return None
    if row.get("effective_rank", latent_dim) < min(1.5, latent_dim / 2):
        return (
            "The latents have collapsed to a point or a line. Lower --learning-rate and any --muon-rate; "
            "check for blank data."
        )
    if all(row.get(f"{task}loss", 1) > 0.99 * row.get(f"{task}chance_loss", 0) for task in ("", "teacher_")):
        return (
            "The loss is still at chance. The data may be noise or blank (for audio, in this frequency "
            "range), or --learning-rate or --muon-rate may be too high."
        )
    if min(row["accuracy"], row.get("slow_accuracy", 1), row.get("teacher_accuracy", 1)) > 0.98:
        return (
            "The task is trivially solved, so the model has little to learn. Raise --first-step or "
            "--horizon, use --negatives recording, or add augmentation."
        )
    return None
