"""A further task for the context: to pick out the present latent, as the other view has it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.layers import zero_padding

TEMPERATURE = 0.15


def steps_predicted(places: Tensor, frames: Tensor, steps: range) -> Tensor:
    """Count the `steps` ahead that the context at each place has a target for, as (windows, places).

    With these weights, the parts of a batch weigh the same in a further task as in the steps ahead, however
    the batch is divided.
    """
    return (frames[:, None] - places - steps[0]).clamp(0, len(steps))


class PresentScorer(nn.Module):
    """Scores a context against the latent of the frame that it is reported for, `delay` frames back.

    Prediction alone rewards a context for its whole past, and for the voice. This task makes the present
    sound stand out in it, in a form that survives augmentation.
    """

    def __init__(self, context_dim: int, latent_dim: int, delay: int, steps: range) -> None:
        super().__init__()
        self.delay, self.steps = delay, steps
        self.scorer = nn.Linear(context_dim, latent_dim, bias=False)

    def forward(self, context: Tensor, targets: Tensor, frames: Tensor) -> Tensor:
        """Give the InfoNCE loss, with the own window's other latents as negatives."""
        places = torch.arange(context.shape[1], device=context.device)
        counts = steps_predicted(places, frames, self.steps)
        queries = F.normalize(self.scorer(zero_padding(context, frames)[:, self.delay :]), dim=2)
        # The context has seen this frame, so the encoder could make the task easy by keeping its noise.
        keys = F.normalize(zero_padding(targets.detach(), frames), dim=2)
        scores = (queries @ keys.mT).to(keys.dtype) / TEMPERATURE
        scores = scores.masked_fill(places >= frames[:, None, None], torch.finfo(scores.dtype).min)
        losses = -scores.log_softmax(2).diagonal(0, 1, 2)
        return (counts[:, self.delay :] * losses).sum() / counts.sum().clamp_min(1)
