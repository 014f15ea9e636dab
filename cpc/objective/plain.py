"""InfoNCE as the paper writes it. `InfoNCE` in infonce.py is its fast twin, and a test holds them equal."""

import torch
import torch.nn.functional as F
from torch import Tensor


def plain_infonce(context: Tensor, latent: Tensor, scorers: Tensor, first_step: int = 1) -> Tensor:
    """Give the mean loss of picking `z[t + k]` among all latents of the batch, by the score `z^T W_k c[t]`.

    Args:
        context: c, of shape (batch, frames, context_dim).
        latent: z, of shape (batch, frames, latent_dim).
        scorers: W, of shape (horizon, latent_dim, context_dim).
        first_step: The k of the first scorer.
    """
    batch, frames, _ = latent.shape
    candidates = latent.flatten(0, 1)
    places = torch.arange(batch * frames, device=latent.device).view(batch, frames)
    losses = []
    for k, scorer in enumerate(scorers, first_step):
        predictions = context[:, :-k] @ scorer.T  # W_k c[t], for each t that has a latent k steps later.
        scores = predictions.flatten(0, 1) @ candidates.T
        losses.append(F.cross_entropy(scores, places[:, k:].flatten(), reduction="none"))
    return torch.cat(losses).mean()
