"""The seeded losses of a few updates, for every kind, objective and network.

A refactoring must leave them as they are. A change that is meant to move them stores new ones, with
`python tests/test_stored_losses.py`, and says why.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import cpc

STORED = Path(__file__).parent / "fixtures" / "losses.json"
METRICS = ("loss", "val_loss", "bound")
RUN = {"steps": 4, "log_every": 1, "batch_size": 4, "device": "cpu", "precision": "fp32", "seed": 3}
AUDIO = {"window_seconds": 0.25, "latent_dim": 16, "encoder_width": 16, "context_dim": 16}
IMAGE = {"image_size": 16, "patch_size": 4, "patch_stride": 4, "encoder_width": 8, "latent_dim": 16}
IMAGE |= {"context_dim": 8, "pixelcnn_width": 8, "target_dim": 8}
SMALL = {"latent_dim": 8, "context_dim": 12, "window_frames": 8}
MASKED = {"objective": "masked", "context": "transformer"}
BANK = {"bank_size": 32, "bank_momentum": 0.9, "hard_negatives": 8}
EFFECTS = {"reverb": 0.5, "drop_time": 0.1}
SEQUENCES = {"audio": ("speech-small", AUDIO), "series": ("series-small", SMALL)}
SEQUENCES["tokens"] = ("tokens-small", SMALL)

CASES = {
    f"{kind} {name}": (preset, sizes | settings)
    for kind, (preset, sizes) in SEQUENCES.items()
    for name, settings in {
        **{context: {"context": context} for context in ("gru", "lstm", "transformer")},
        "masked": MASKED,
        "bank": BANK,
    }.items()
} | {
    "audio waveform": ("speech-modified", AUDIO | {"horizon": 3}),
    "audio waveform augmented": ("speech-small", AUDIO | EFFECTS | {"encoder": "waveform"}),
    "audio in parts": ("audio-small", AUDIO | EFFECTS | {"sample_rate": 16_000, "accumulate": 2}),
    "audio recomputed": ("speaker-small", AUDIO | {"recompute": 1, "first_step": 2}),
    "audio multiscale": ("audio-conv", {"sample_rate": 16_000, "conv_channels": (4, 8), "context_dim": 8}),
    "audio conv": ("speech-conv", AUDIO | {"conv_channels": (4,)}),
    "series multiscale": ("series-conv", SMALL | {"horizon": 3}),
    "image pixelcnn": ("image-small", IMAGE),
    "image transformer": ("image-small", IMAGE | {"context": "transformer", "negatives": "row"}),
    "image masked": ("image-small", IMAGE | MASKED),
    "image bank": ("image-small", IMAGE | BANK | {"tone": 0.3, "zoom": 0.5, "image_jitter": 0.2}),
    "image vit": ("image-vit", IMAGE),
    "image resnet": ("image-small", IMAGE | {"encoder": "resnet14", "muon_rate": None, "patch_size": 8}),
    "image cells": ("image-conv", {"image_size": 16, "conv_channels": (4, 8, 8, 8), "conv_depth": 2}),
    "tokens sentences": ("tokens-sentences", SMALL | {"encoder_width": 8, "window_frames": 4}),
    "tokens lexinvariant": ("tokens-lexinvariant", SMALL),
    "audio taught": ("speech-small", AUDIO | {"teacher_dim": 4}),
    "image taught": (
        "image-conv",
        {"image_size": 16, "conv_channels": (4, 8, 8, 8), "teacher_dim": 4, "teacher_share": 0.5},
    ),
    "image wholly taught": (
        "image-conv",
        {"image_size": 16, "conv_channels": (4, 8, 8, 8), "teacher_dim": 4},
    ),
    "tokens lexinvariant gru": ("tokens-lexinvariant", SMALL | {"context": "gru"}),
}


def dataset(kind):
    """Of unequal lengths, so that some windows are padded."""
    rng = np.random.default_rng(0)
    if kind == "image":
        return [rng.integers(256, size=(16, 16 + number, 3), dtype=np.uint8) for number in range(24)]
    if kind == "tokens":
        words = [*"abcdef", "g."]
        return [" ".join(rng.choice(words, 6 + 4 * number)) + " a. b. c" for number in range(24)]
    shapes = {"audio": [(3000 + 200 * n,) for n in range(24)], "series": [(60 + 5 * n, 3) for n in range(24)]}
    return [0.1 * rng.standard_normal(shape, np.float32) for shape in shapes[kind]]


def losses(case, out):
    preset, settings = CASES[case]
    data, teacher = dataset(case.split()[0]), None
    if case.endswith("taught"):
        untrained = {name: value for name, value in settings.items() if not name.startswith("teacher")}
        untrained |= {"steps": 0, "seed": 4, "out": out / "teacher"}
        teacher = cpc.train(cpc.make_config(preset, **RUN | untrained), dataset=data)
    cpc.train(cpc.make_config(preset, **RUN | settings, out=out), dataset=data, teacher=teacher)
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return [row[name] for row in rows for name in METRICS if name in row]


@pytest.mark.parametrize("case", CASES)
def test_the_losses_are_the_stored_ones(case, tmp_path):
    # Processors differ in the order of their sums.
    assert losses(case, tmp_path) == pytest.approx(json.loads(STORED.read_text())[case], abs=2e-4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [f' "{case}": {json.dumps(losses(case, Path(scratch, case)))}' for case in CASES]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
