"""The stages of a forward pass, each in its precision, and with what it needs from other processes."""

from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cpc.data.batch import Batch
from cpc.modalities.augmenter import Augmenter, Encode
from cpc.objective.bank import MemoryBank
from cpc.objective.infonce import Pool, Result
from cpc.objective.protocol import Objective
from cpc.runtime.world import World
from cpc.training.extra_loss import ExtraLoss
from cpc.training.planner import BatchPart
from cpc.training.precision import autocast


class Stages:
    """Wraps the augmenter, the model and the objective for step.py."""

    def __init__(
        self,
        augmenter: Augmenter,
        objective: Objective,
        bank: MemoryBank | None,
        extra_loss: ExtraLoss | None,
        precision: str,
        device: torch.device,
        world: World,
    ) -> None:
        self.augmenter, self.objective, self.bank, self.extra_loss = augmenter, objective, bank, extra_loss
        self.model, run = augmenter.model, augmenter.config.run
        self._precision, self._device, self._world, self._recomputed = precision, device, world, run.recompute
        # On a CPU, the loss is a long loop over chunks, which would take a compiler very long.
        self._call = torch.compile(_call) if run.compile and device.type != "cuda" else _call

    def augment(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        """Give the context's view and the targets' view."""
        return self.augmenter.views(batch)

    def encode(self, view: Tensor, lengths: Tensor | None, encoder: Encode | None = None) -> Tensor:
        """Run the model's encoder, or another of its kind."""
        encoder = self.augmenter.encoder if encoder is None else encoder
        with autocast(self._precision, self._device):
            if not self._recomputed:
                return self._call(encoder, view, lengths)
            views = view.split(self._recomputed)
            slices = zip(
                views,
                [None] * len(views) if lengths is None else lengths.split(self._recomputed),
                strict=True,
            )
            may_draw = self.model.custom.encoder is not None
            encode = partial(checkpoint, self._call, use_reentrant=False, preserve_rng_state=may_draw)
            return torch.cat([encode(encoder, *each) for each in slices])

    def summarise(self, latent: Tensor, batch: Batch[Tensor]) -> Tensor:
        """Compute the contexts."""
        with autocast(self._precision, self._device):
            return self.objective.summarise(latent, batch)

    def contrast(self, context: Tensor, targets: Tensor, part: BatchPart) -> Result:
        """Compute InfoNCE, with negatives from the other ranks where the part needs them."""
        own, _, gathered, sizes = part.share
        pool = None
        if len(gathered) > len(own):
            pool = Pool(
                partial(self._world.gather, sizes=sizes), own.start - gathered.start, part.gathered_frames
            )
        # The scorers' products gain from bf16 only on CUDA, and could overflow fp16.
        with autocast("bf16" if context.is_cuda and self._precision == "bf16" else "fp32", self._device):
            return self.objective.loss(context.float(), targets.float(), part.batch, self.bank, pool)


def _call(encoder: Encode, view: Tensor, lengths: Tensor | None) -> Tensor:
    return encoder(view, lengths)
