"""A user's own term of the loss."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from cpc.runtime.world import World
from encoders.errors import InputError
from encoders.models.output import Output
from encoders.networks.layers import zero_padding

LossFunction = Callable[[Output], Tensor]


class ExtraLoss(nn.Module):
    """Calls it and keeps its mean. If it is a module, its weights are trained and saved in checkpoints."""

    sums: Tensor
    """The total and the weight of its finite values since the last row of metrics, over all ranks."""

    def __init__(self, function: LossFunction) -> None:
        super().__init__()
        if not callable(function):
            raise InputError(f"extra_loss must be a function or a module, not {function!r}.")
        self.function = function
        self.register_buffer("sums", torch.zeros(2))
        self.register_buffer("_pending", torch.zeros(2), persistent=False)

    def forward(self, latent: Tensor, context: Tensor, frames: Tensor, weight: Tensor) -> Tensor:
        """Give the user's term for one part of the batch, which counts with this `weight`."""
        latent, context = latent.float(), context.float()
        if latent.ndim == 3:
            latent, context = zero_padding(latent, frames), zero_padding(context, frames)
        loss = self.function(Output(latent, context, frames))
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"the shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise InputError(f"extra_loss must return one number as a tensor, but it gave {found}.")
        loss = loss.reshape(())
        self.get_buffer("_pending").add_(torch.stack([loss.detach() * weight, weight]))
        return loss

    def end_update(self, world: World) -> None:
        """Count this update's values, from all ranks."""
        pending = world.add_up(self.get_buffer("_pending"))
        self.sums += torch.where(pending.sum().isfinite(), pending, 0)
        pending.zero_()
