"""The measurements of gpu.py. Each runs in a process of its own."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
from unittest.mock import patch

import scores
import torch
from noise_data import noise_setup
from simclr import ResNet
from torch.profiler import DeviceType, ProfilerActivity, profile

import cpc
from cpc.config.presets import PRESETS
from cpc.runtime.device import choose_device, synchronise
from cpc.training.learner import Learner
from cpc.training.shares import own_rows
from cpc.training.supply import supply

WARM_UP_UPDATES, ROUNDS, ROUND_SECONDS, PROFILED_UPDATES, TOP_KERNELS = 6, 3, 0.3, 2, 25
FEED_IMAGES, FEED_STEPS, FEED_ROWS = 6000, 160, 8
# The preset, the flag that takes the model, and further settings. The models are Whisper-tiny and ResNet-18.
TRANSFER_CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "speech-base with a teacher": ("speech-base", "teacher", {}),
    "image-base with a teacher": ("image-base", "teacher", {}),
    "whisper": ("audio-conv", "init", {}),
    "whisper through adapters": ("audio-conv", "init", {"adapter_rank": 8}),
    "resnet": ("image-conv", "init", {}),
}
TINY_GRID = {"image_size": 8, "patch_size": 4, "patch_stride": 4, "horizon": 1, "batch_size": 1}


def _settings(preset: str, path: str, device: str, quick: bool) -> dict[str, Any]:
    """`eager` has neither a graph nor our kernels."""
    if path == "eager":
        patch("cpc.training.learner.can_fuse", lambda _: False).start()
    tiny = TINY_GRID if PRESETS[preset].model.kind == "image" else {"batch_size": 2}
    return {"device": device, "cuda_graphs": path != "eager", "compile": path == "compiled"} | (
        tiny if quick else {}
    )


def time_transfer(case: str, path: str, device: str, quick: bool) -> dict[str, Any]:
    """The pretrained models have random weights, so that no network is needed."""
    preset, flag, settings = TRANSFER_CASES[case]
    folder = Path(tempfile.mkdtemp())
    if PRESETS[preset].model.kind == "image":
        ResNet(16 if quick else 224).save(folder)
    else:
        import transformers

        transformers.WhisperModel(transformers.WhisperConfig()).encoder.save_pretrained(folder)
        transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return time_updates(preset, path, device, quick, settings | {flag: folder})


def time_updates(
    preset: str, path: str, device_name: str, quick: bool, own: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Whole updates on noise, fed as a run feeds them."""
    settings = _settings(preset, path, device_name, quick) | (own or {})
    setup = noise_setup(cpc.make_config(None if "init" in settings else preset, **settings))
    device, began = choose_device(device_name), time.perf_counter()
    learner = Learner(setup.model, setup.config, device)
    with closing(supply(setup, learner, range(setup.config.schedule.steps * 100))) as supplied:

        def milliseconds(count: int) -> float:
            start = time.perf_counter()
            for _ in range(count):
                learner.learn(next(supplied).staged)
            synchronise(device)
            return 1000 * (time.perf_counter() - start) / count

        milliseconds(1 if quick else WARM_UP_UPDATES)
        result: dict[str, Any] = {"start_up_seconds": time.perf_counter() - began}
        count = 1 if quick else max(3, round(1000 * ROUND_SECONDS / milliseconds(3)))
        times = [milliseconds(count) for _ in range(1 if quick else ROUNDS)]
        result |= {"ms": statistics.median(times), "spread_ms": max(times) - min(times)}
        result |= {"precision": learner.precision, "replayed": bool(learner.runner and learner.runner.graphs)}
        if device.type == "cuda":
            result["peak_gb"] = torch.cuda.max_memory_reserved() / 1e9
        return result | (_profile(milliseconds, device) if path != "eager" else {})


def _profile(update: Callable[[int], object], device: torch.device) -> dict[str, Any]:
    is_cuda = device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if is_cuda else ProfilerActivity.CPU]) as profiler:
        update(PROFILED_UPDATES)
    kernels = [
        {
            "ms": (each.self_device_time_total if is_cuda else each.self_cpu_time_total)
            / 1000
            / PROFILED_UPDATES,
            "calls": each.count / PROFILED_UPDATES,
            "name": each.key[:200],
        }
        for each in profiler.key_averages()
        if each.device_type == DeviceType.CUDA or not is_cuda
    ]
    return {
        "kernel_ms": sum(each["ms"] for each in kernels),
        "kernel_calls": sum(each["calls"] for each in kernels),
        "kernels": sorted(kernels, key=lambda each: -each["ms"])[:TOP_KERNELS],
    }


def time_preparation(device_name: str) -> dict[str, Any]:
    """The host's time for a `speech-small` batch, from the draws to the start of the copy."""
    setup = noise_setup(cpc.make_config("speech-small"))
    learner, result = Learner(setup.model, setup.config, choose_device(device_name)), {}
    for cutter in ("device", "host"):
        times = []
        for step in range(1000):
            start = time.perf_counter()
            learner.prepare(setup.batch(step, own_rows(learner.shares), cutter), step)
            times.append(time.perf_counter() - start)
        result[f"ms_with_corpus_on_{cutter}"] = 1000 * statistics.mean(times[100:])
    return result


def score(
    recipe: str, path: str, data: Path | None, device: str, quick: bool, own: dict[str, Any] | None = None
) -> dict[str, Any]:
    source, settings = scores.RECIPES[recipe][0], scores.RECIPES[recipe][1] | (own or {})
    if data is None or not (data / source).exists():
        return {"skipped": f"--data has no {source}"}
    extra: dict[str, Any] = _settings(settings["preset"], path, device, quick) | (
        {"steps": 2, "context_dim": 8} if quick else {}
    )
    extra = {k: v for k, v in (own or {}).items() if not (quick and k == "minutes")} | extra
    if quick and settings["preset"] in ("audio-base", "image-base"):
        extra["conv_channels"] = (4, 4, 4)
    minutes, result = scores.score(recipe, data, Path(tempfile.mkdtemp()), **extra)
    return {"seconds": 60 * minutes, **{name: result[name] for name in ("accuracy", "interval", "controls")}}


def wait_for_jpegs(folder: Path | None, decoder: str, cpus: int, device: str, quick: bool) -> dict[str, Any]:
    """A run of `image-medium` that decodes each file when it is drawn. The files are in the page cache."""
    if folder is None:
        return {"skipped": "it needs --jpegs"}
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cpus])
    files, scratch = (
        sorted(each for each in folder.rglob("*") if each.suffix.lower() in (".jpg", ".jpeg")),
        Path(tempfile.mkdtemp()),
    )
    (images := scratch / "images").mkdir()
    for number in range(20 if quick else FEED_IMAGES):
        (images / f"{number}.jpg").symlink_to(files[number % len(files)].absolute())
    steps = FEED_ROWS if quick else FEED_STEPS
    settings = _settings("image-medium", "default", device, quick) | ({"workers": 1} if quick else {})
    settings |= {"cache": "off", "jpeg_decoder": decoder, "steps": steps, "log_every": steps // FEED_ROWS}
    cpc.train(config := cpc.make_config("image-medium", data=images, out=scratch / "run", **settings))
    # The first half uses up what the workers read while the graph was being captured.
    rows = [json.loads(line) for line in (scratch / "run" / "metrics.jsonl").read_text().splitlines()]
    rows = [row for row in rows if row["step"] > steps / 2]
    return {
        "ms": statistics.mean(1000 * config.schedule.batch_size / row["images_per_second"] for row in rows),
        "data_wait_share": statistics.mean(row["data_wait_share"] for row in rows),
    }
