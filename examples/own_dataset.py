"""Pretrain on a torch Dataset, for data in a form that `--data` does not read.

python examples/own_dataset.py RUN
"""

import sys

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

import cpc


class Pendulums(Dataset[np.ndarray]):
    """Simulated sensor recordings. An item is whatever `embed` takes: here an array (time, signals)."""

    def __len__(self) -> int:
        return 200

    def __getitem__(self, index: int) -> np.ndarray:
        rng = np.random.default_rng(index)
        phase = np.arange(500) * rng.uniform(0.05, 0.3)
        return np.column_stack([np.sin(phase), np.cos(phase)]) + rng.normal(0, 0.1, (500, 2))


def main(out: str, steps: int = 500) -> Tensor:
    """Give one vector for the first item."""
    config = cpc.make_config("series-small", signals=["angle", "speed"], out=out, steps=steps)
    return cpc.train(config, dataset=Pendulums()).embed(Pendulums()[0], pool="mean")


if __name__ == "__main__":
    print(main(sys.argv[1]).shape)
