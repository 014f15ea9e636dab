"""Each hand-written fast path for CPUs against torch's own, on a preset that uses it.

The two take turns in one process. To see Winograd's convolution on an AMD processor with AVX-512, which does
not use it, set ONEDNN_MAX_CPU_ISA=AVX2 and ATEN_CPU_CAPABILITY=avx2.
"""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro
from noise_data import noise_setup
from plain_reference import plain_waveform_latents

import cpc
from cpc.cli.process import keep_freed_memory
from cpc.objective.plain import plain_infonce
from cpc.training.learner import Learner
from encoders.networks.convolution import CPU_CONVOLVES_QUICKLY
from encoders.networks.small_maps import HAS_AMX
from encoders.networks.waveform import WaveformEncoder

Work = Callable[[], object]
EMBEDDED_SECONDS = 20


def update(preset: str, **settings: Any) -> Work:
    setup = noise_setup(cpc.make_config(preset, device="cpu", **settings))
    learner, batch = Learner(setup.model, setup.config, torch.device("cpu")), setup.batch(0)
    return lambda: learner.update(batch, 0)


def embedding(preset: str) -> Work:
    model: Any = noise_setup(cpc.make_config(preset)).model.eval()
    samples = np.random.default_rng(0).normal(0, 0.1, EMBEDDED_SECONDS * model.sample_rate)
    return lambda: model.embed(samples)


def patched(work: Work, stand_in: AbstractContextManager[object]) -> Work:
    def run() -> None:
        with stand_in:
            work()

    return run


def compare(name: str, ours: Work, torchs: Work, rounds: int) -> None:
    """Print the median times, and the median of the rounds' ratios."""
    times = []
    for _ in range(2 + rounds):
        for work in (ours, torchs):
            start = time.perf_counter()
            work()
            times.append(1000 * (time.perf_counter() - start))
    own, plain = times[4::2], times[5::2]
    gain = statistics.median(b / a for a, b in zip(own, plain, strict=True))
    print(f"{name:58}{statistics.median(own):8.0f}{statistics.median(plain):8.0f}{gain:8.2f}", flush=True)


def main(rounds: int = 15) -> None:
    """Print milliseconds for ours and for torch's, and how many times as fast ours is."""
    keep_freed_memory()
    convolution = "Channels-last convolution" if CPU_CONVOLVES_QUICKLY else "Winograd's convolution"
    plain_encoder = patch.object(WaveformEncoder, "forward", lambda own, x, _: plain_waveform_latents(own, x))
    plain_gru = patch("encoders.networks.recurrent.can_loop", lambda *_: False)
    plain_maps = patch("encoders.networks.small_maps.SMALL_SIDES", ())
    cases: list[tuple[str, Work, Any]] = [
        (f"{convolution}, a speech-modified update", update("speech-modified"), plain_encoder),
        (f"{convolution}, speech-modified embedding", embedding("speech-modified"), plain_encoder),
        (f"{convolution}, a speech-paper update of 4", update("speech-paper", batch_size=4), plain_encoder),
        ("The GRU's loop, a speaker-small update", update("speaker-small"), plain_gru),
        ("The GRU's loop in NumPy, speaker-small embedding", embedding("speaker-small"), plain_gru),
        (
            "Winograd on small maps, an image-conv update",
            update("image-conv", image_size=32, precision="fp32"),
            plain_maps,
        ),
    ]
    if HAS_AMX:
        in_bf16 = update("image-conv", image_size=32, precision="bf16")
        cases.append(("Small maps in strips, an image-conv update in bf16", in_bf16, plain_maps))
    for name, work, stand_in in cases:
        compare(name, work, patched(work, stand_in), rounds)
    head = cpc.InfoNCE(256, 256, 12, temperature=1)
    context, latent = (torch.randn(8, 128, 256).div(4).requires_grad_() for _ in range(2))
    compare(
        "The chunked loss alone, at speech-modified's size",
        lambda: head(context, latent).loss.backward(),
        lambda: plain_infonce(context, latent, head.scorers.weight.view(12, 256, 256)).backward(),
        rounds,
    )


if __name__ == "__main__":
    tyro.cli(main)
