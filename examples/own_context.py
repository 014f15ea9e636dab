"""Pretrain with your own context network, and audit it.

python examples/own_context.py RECORDINGS RUN
"""

import sys

import torch.nn.functional as F
from torch import Tensor, nn

import cpc


class CausalConvolutions(nn.Module):
    """Dilated convolutions that are padded on the left only, so that no context sees a later latent."""

    def __init__(self, latent_dim: int = 32, width: int = 128) -> None:
        super().__init__()
        self.widen = nn.Linear(latent_dim, width)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 2, dilation=2**depth) for depth in range(4))

    def forward(self, latent: Tensor) -> Tensor:
        """Map (batch, frames, latent_dim) to (batch, frames, width)."""
        x = self.widen(latent).mT
        for depth, layer in enumerate(self.layers):
            x = x + layer(F.pad(x, (2**depth, 0))).relu()
        return x.mT


def main(data: str, out: str, steps: int = 1000) -> object:
    """Give the audit of the trained model."""
    config = cpc.make_config("speech-small", data=data, out=out, steps=steps)
    return cpc.audit(cpc.train(config, context=CausalConvolutions()))


if __name__ == "__main__":
    print(main(sys.argv[1], sys.argv[2]))
