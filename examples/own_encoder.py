"""Pretrain your own encoder, and probe it.

python examples/own_encoder.py RECORDINGS RUN
python train.py --data RECORDINGS --out RUN --preset speech-small --encoder examples.own_encoder:FilterBank
"""

import sys
from typing import Any

from torch import Tensor, nn

import cpc
import encoders


class FilterBank(nn.Module):
    """Learned filters on the waveform. Its geometry says which samples each frame sees."""

    geometry = encoders.Geometry(hop=160, receptive_field=400)

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Conv1d(1, 64, kernel_size=400, stride=160, bias=False)
        self.norm = nn.LayerNorm(64)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, time, channels) to (batch, frames, 64)."""
        return self.norm((self.filters(x.mT).mT.square() + 1e-6).log())


def main(data: str, out: str, steps: int = 1000) -> dict[str, Any]:
    """Give the probe's result. `data` has one folder of recordings for each class."""
    cpc.train(cpc.make_config("speech-small", data=data, out=out, steps=steps), encoder=FilterBank())
    return cpc.probe(encoders.load(out, encoder=FilterBank()), data=data)


if __name__ == "__main__":
    result = main(sys.argv[1], sys.argv[2])
    print(f"Accuracy {result['accuracy']:.1%}, and {result['controls']['untrained']:.1%} untrained.")
