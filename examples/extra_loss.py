"""Add a term of your own to InfoNCE, and watch it with a callback.

python examples/extra_loss.py RECORDINGS RUN
"""

import sys
from typing import Any

import torch
from torch import Tensor, nn

import cpc


class Slowness(nn.Module):
    """Asks neighbouring latents to be alike."""

    def forward(self, out: Any) -> Tensor:
        """`out.latent` is (batch, frames, dim), and `out.lengths` counts each window's valid frames."""
        changes = out.latent.diff(dim=1).square().mean(2)
        is_valid = torch.arange(1, out.latent.shape[1], device=changes.device) < out.lengths[:, None]
        return 0.5 * (changes * is_valid).sum() / is_valid.sum()


def show(row: dict[str, Any], model: nn.Module) -> None:
    """Print a row of metrics. Returning True would end the run."""
    print(f"Update {row['step']}: InfoNCE {row['loss']:.3f}, slowness {row['extra_loss']:.3f}")


def main(data: str, out: str, steps: int = 1000) -> object:
    """Give the trained model."""
    config = cpc.make_config("speech-small", data=data, out=out, steps=steps)
    return cpc.train(config, extra_loss=Slowness(), callbacks=[show])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
