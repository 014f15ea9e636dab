"""Noise for any preset to train on, where only an update's shapes matter."""

import tempfile
from functools import cache
from pathlib import Path

import benchmarking  # noqa: F401
import numpy as np
import soundfile
from PIL import Image

from cpc.config.training import TrainConfig
from cpc.modalities.setup import Setup
from cpc.runtime.settings import override
from cpc.training.setup import set_up

ITEMS, RATE = 16, 16_000


def noise_setup(config: TrainConfig) -> Setup:
    return set_up(on_noise(config))


def on_noise(config: TrainConfig) -> TrainConfig:
    folder = Path(_written().name)
    return override(config, {"data": folder / config.model.kind, "cache_dir": folder / "cache"})


@cache
def _written() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process."""
    kept, rng = tempfile.TemporaryDirectory(), np.random.default_rng(0)
    audio, image, series, tokens = folders = [
        Path(kept.name, kind) for kind in ("audio", "image", "series", "tokens")
    ]
    for folder in folders:
        folder.mkdir()
    words = ["".join(rng.choice(list("abcdefgh"), 4)) for _ in range(48)]
    for number in range(ITEMS):
        soundfile.write(audio / f"{number}.wav", rng.normal(0, 0.1, 2 * RATE), RATE)
        Image.fromarray(rng.integers(256, size=(60, 80, 3), dtype=np.uint8)).save(image / f"{number}.png")
        np.save(series / f"{number}.npy", rng.standard_normal((400, 6), np.float32))
        sentences = (" ".join(rng.choice(words, 9)).capitalize() + "." for _ in range(20))
        (tokens / f"{number}.txt").write_text(" ".join(sentences))
    return kept
