import csv
import itertools
import json
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import ExifTags, Image

import cpc
import encoders
from cpc.config.presets import PRESETS
from cpc.data.sampler import HostBatch
from cpc.evaluation.network_features import NetworkFeatures, choices
from cpc.training.checkpoints import checkpoints_in, read_tensors
from cpc.training.learner import Learner
from encoders.models.build import build_model


def as_flags(settings):
    return [word for name, value in settings.items() for word in ("--" + name.replace("_", "-"), str(value))]


ROOT = Path(__file__).resolve().parents[1]
# Some CPUs would choose bf16, which is too coarse for the tests of equality.
EXACT = {"device": "cpu", "precision": "fp32"}
SMALL_NETWORK = {"latent_dim": 16, "encoder_width": 32, "context_dim": 24, "attention_window": 5}
TINY = SMALL_NETWORK | EXACT | {"steps": 6, "batch_size": 4, "window_seconds": 0.5, "horizon": 3}
TINY_FLAGS = as_flags(TINY)
NO_AUGMENTATION = dict.fromkeys(("gain_db", "colour_db", "warp", "noise", "reverb", "drop_time"), 0)
FULL_AUGMENTATION = {"gain_db": 6, "colour_db": 6, "warp": 0.1, "noise": 0.5, "reverb": 0.5, "drop_time": 0.1}
NETWORKS = [
    (encoder, context) for encoder in ("mel", "waveform") for context in ("gru", "lstm", "transformer")
] + [("conv", "conv")]
CONVOLUTIONS = {"conv_channels": (4, 6), "conv_depth": 2, "band_pool": 3, "encoder_layers": 0}


LARGE_PRESETS = ("speech-paper", "image-medium", "imagenet-paper", "imagenet-v2")
LARGE_PRESETS += ("audio-base", "speech-base", "series-base", "image-base")
EVERY_PRESET = [pytest.param(name, marks=[pytest.mark.slow] * (name in LARGE_PRESETS)) for name in PRESETS]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def small_model(encoder="mel", context="gru", **settings):
    own = (CONVOLUTIONS if encoder == "conv" else {}) | (
        {"max_dilation": 2, "context_skip": True} if context == "conv" else {}
    )
    settings = SMALL_NETWORK | {"context_layers": 2} | own | settings
    return build_model(cpc.make_config("speech-small", encoder=encoder, context=context, **settings).model)


def tone(hz, seconds=1.0, rate=16_000, level=0.3):
    return (level * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_audio(path, samples, rate=16_000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def write_tones(folder, classes, clips, rate=16_000, seconds=0.8):
    rng = np.random.default_rng(0)
    for name, hz in classes.items():
        for index in range(clips):
            clip = tone(hz * rng.uniform(0.95, 1.05), seconds * rng.uniform(0.5, 1), rate)
            write_audio(folder / name / f"{name}{index}.wav", clip + rng.normal(0, 0.02, len(clip)), rate)
    return folder


CALLS = [(1 + 3 * n, 1.5 + 3 * n, ["wren", "owl"][n % 2]) for n in range(10)]


def field_recording(path, calls, seed):
    samples = np.random.default_rng(seed).normal(0, 0.02, 31 * 16_000)
    for start, end, name in calls:
        samples[round(start * 16_000) : round(end * 16_000)] += tone(
            3000 if name == "wren" else 500, end - start
        )
    return write_audio(path, samples)


def read_metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


TINY_IMAGES = EXACT | {
    "image_size": 16,
    "patch_size": 4,
    "patch_stride": 2,
    "horizon": 2,
    "directions": 2,
    "encoder_width": 8,
    "latent_dim": 16,
    "context_dim": 12,
    "pixelcnn_width": 6,
    "target_dim": 8,
    "steps": 6,
    "batch_size": 4,
}
TINY_CELLS = EXACT | {"image_size": 16, "conv_channels": (6, 8, 12, 16), "context_dim": 8, "upend": 0}
TINY_CELLS |= {"steps": 6, "batch_size": 4}
TINY_IMAGE_FLAGS = as_flags(TINY_IMAGES)
ALL_IMAGE_EFFECTS = dict.fromkeys(("zoom", "flip", "image_jitter", "patch_flip", "shear", "tone"), 0.5)
ALL_IMAGE_EFFECTS |= {"patch_crop": 0.25, "patch_shift": 0.2, "rotate": 30, "colour_drop": 0.3}


def small_image_model(**settings):
    return build_model(cpc.make_config("image-small", **TINY_IMAGES | settings).model)


def stripes(rng, upright, shape=(20, 24)):
    phase = np.arange(shape[upright]) * rng.uniform(1, 2) + rng.uniform(0, 6)
    wave = np.sin(phase)[None, :, None] if upright else np.sin(phase)[:, None, None]
    return (128 + wave * rng.uniform(40, 100, 3) + rng.normal(0, 4, (*shape, 3))).astype(np.uint8)


def write_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_photographs(folder, count=12):
    """Smooth JPEGs of several shapes, with a grey, a progressive and a turned one."""
    rng, turned = np.random.default_rng(0), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for number in range(count):
        size = [(200, 150), (150, 210), (500, 160), (171, 171)][number % 4]
        image = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize(size)
        options = {1: {"progressive": True}, 2: {"exif": turned}}.get(number, {})
        (image if number else image.convert("L")).save(folder / f"{number:02}.jpg", quality=95, **options)
    return folder


def last_checkpoint(run):
    return read_tensors(checkpoints_in(run)[-1])


def mean_loss(tally):
    return (tally.loss.sum() / tally.predictions.sum()).item()


def from_data(preset):
    """The settings that a run would take from its data."""
    model = cpc.make_config(preset).model
    frames = {"frame_ms": 48, "hop_ms": 20, "min_hz": 40, "window_seconds": 0.988}
    return {
        "audio": {"sample_rate": 16_000} | ({} if model.audio.hop_ms else frames),
        "image": {"image_size": model.image.image_size or 48},
        "series": {"signals": list("xyz"), "axes": list("xyz"), "frame_samples": 16, "hop_samples": 4},
        "tokens": {"alphabet": 4} if model.text.lexinvariant else {"vocabulary": list("abcd")},
    }[model.kind]


TINY_SERIES = {"latent_dim": 8, "encoder_width": 16, "context_dim": 12, "steps": 6, "device": "cpu"}
TINY_TOKENS = {"latent_dim": 8, "context_dim": 12, "steps": 6, "batch_size": 8, "device": "cpu"}


def sensor_table(rows=400, seed=0, periods=(7, 19)):
    """At 4 Hz. The label changes with the period of the signals, every 50 rows."""
    rng, kind = np.random.default_rng(seed), np.arange(rows) // 50 % len(periods)
    phase = np.cumsum(2 * np.pi / np.array(periods)[kind])
    signals = {f"acc_{axis}": np.sin(phase + shift) for shift, axis in enumerate("xyz")}
    noisy = {name: (each + rng.normal(0, 0.05, rows)).round(4) for name, each in signals.items()}
    time = pd.Timestamp("2024-03-13 23:59:00") + pd.to_timedelta(np.arange(rows) * 250, "ms")
    return pd.DataFrame({"time": time, **noisy, "label": np.array(["007", "NA"])[kind]})


def blank_batch(config):
    """Noise of the right shape, with no data set behind it."""
    rng, rows, model = np.random.default_rng(0), np.arange(config.schedule.batch_size), config.model
    if model.kind == "image":
        x = rng.integers(256, size=(len(rows), *[model.image.short_side] * 2, 3), dtype=np.uint8)
        return HostBatch(x, np.ones_like(rows), rows, rows, 4096 * rows)
    if model.kind == "tokens":
        shape = (len(rows), 12, model.text.sentence_words if model.network.encoder == "sentence" else 1)
        return HostBatch(rng.integers(4, size=shape), 12 - rows, rows, rows, 4096 * rows)
    if model.kind == "series":
        x = rng.standard_normal((len(rows), 80, len(model.series.signals)), np.float32)
        return HostBatch(x, 80 - rows, rows, rows, 4096 * rows)
    length = round(config.schedule.window_seconds * model.audio.sample_rate)
    return HostBatch(rng.normal(0, 0.1, (len(rows), length, 1)), length - 100 * rows, rows, rows, 4096 * rows)


@contextmanager
def crash_in_update(number):
    learn, calls = Learner.learn, itertools.count(1)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Learner, "learn", lambda *arguments: 1 / 0 if next(calls) == number else learn(*arguments)
        )
        yield


def read_index(out):
    with (out / "index.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_as_embedded(run, out, count, **options):
    model, rows = encoders.load(run), read_index(out)
    assert len({row["features"] for row in rows}) == count
    for row in rows:
        np.testing.assert_allclose(
            np.load(out / row["features"]), model.embed(row["path"], **options), atol=1e-4
        )


def backward(learner, drawn, step=0):
    """Leave an update's gradient in the weights, unapplied, and give its stacked tally."""

    def keep(_):
        if learner.gradient_sum is not None:
            learner.gradient_sum()
        return torch.tensor(False)

    with patch.object(learner.optimiser, "step", keep):
        return torch.stack(learner.update(drawn, step))


def first_part(learner, drawn, step=0):
    return learner.planner.unpack(learner.prepare(drawn, step).tensors).parts[0]


def without_speeds(result):
    return result | {"rows": {name: row | {"speed": None} for name, row in result["rows"].items()}}


def probe_features(rows, name="model"):
    """The default features of the model, or its raw input, for all rows of a probe."""
    model = rows.source.model
    variant = choices(model, rows.config.layer, rows.pool)[0]
    own = (model, [variant]) if name == "model" else (None, [variant._replace(layer=None)])
    store = rows.fill({name: NetworkFeatures(rows.source, *own, rows.is_whole)}, torch.device("cpu"))[name]
    return store.read(range(rows.count))
