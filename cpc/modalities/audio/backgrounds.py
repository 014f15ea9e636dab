"""The windows that --mix adds to others.

They are drawn once from the training split. Batch mates would be cheaper, but another process may hold them.
"""

import numpy as np
import torch
import torch.nn.functional as F

from cpc.modalities.setup import Setup
from cpc.runtime.randomness import Purpose, generator
from encoders.networks.logmel import SpectralEncoder

STOCK_NUMBERS, MOST_WINDOWS, WINDOWS_AT_ONCE = 1 << 23, 2048, 32


def stock_of_backgrounds(setup: Setup, window: int) -> np.ndarray:
    """Give windows of power 1: mel power for an encoder that reads it, and else waveforms."""
    rng, encoder = generator(setup.config.model.seed, Purpose.BACKGROUNDS, row=1), setup.model.encoder
    stock: list[np.ndarray] = []
    most = min(MOST_WINDOWS, 4 * setup.train.epoch)
    while len(stock) * WINDOWS_AT_ONCE < most and sum(each.size for each in stock) < STOCK_NUMBERS:
        x = torch.from_numpy(setup.train.draw(rng, WINDOWS_AT_ONCE).x)
        x = F.pad(x, (0, 0, 0, window - x.shape[1]))
        if isinstance(encoder, SpectralEncoder):
            x = encoder.front_end.power(x)
            level = x.mean((1, 2, 3), keepdim=True)
        else:
            level = x.square().mean((1, 2), keepdim=True).sqrt()
        stock.append((x / level.clamp_min(1e-20)).numpy())
    return np.concatenate(stock)
