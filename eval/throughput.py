"""Throughput, memory and arithmetic rate of each preset in a real run. Memory on a CPU needs Linux."""

import json
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import tyro
from benchmarking import process_bytes, product_rate
from fake_card import count_update

import cpc
from cpc.cli.process import set_up_process
from cpc.cli.train import parse
from cpc.config.presets import PRESETS
from cpc.config.training import TrainConfig
from cpc.runtime.device import allowing_tf32, choose_device
from cpc.runtime.settings import override
from cpc.training.precision import HALF_TYPES, choose_precision
from encoders import InputError

OWN_PRESETS = tuple(name for name, preset in PRESETS.items() if preset.model.kind in ("audio", "image"))


def measure(config: TrainConfig) -> str:
    device, steps = choose_device(config.run.device), config.schedule.steps
    with tempfile.TemporaryDirectory() as out:
        try:
            cpc.train(override(config, {"out": out, "log_every": max(1, steps // 8)}))
        except InputError as error:
            return error.with_flags
        rows = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
        settings: dict[str, Any] = json.loads(Path(out, "config.json").read_text())["training"]
    peak = torch.cuda.max_memory_reserved() if device.type == "cuda" else process_bytes("VmHWM")
    is_image, batch = config.model.kind == "image", config.schedule.batch_size
    speed, waiting = (
        statistics.median(row[key] for row in rows if row["step"] > steps / 4)
        for key in ("images_per_second" if is_image else "audio_seconds_per_second", "data_wait_share")
    )
    filled_in = override(
        config, {name: settings[name] for name in ("sample_rate", "image_size", "first_step")}
    )
    seconds = batch * (1 if is_image else settings["window_seconds"]) / speed
    rate, precision = count_update(filled_in).flop / 1e9 / seconds, choose_precision(config, device)
    with allowing_tf32(device, precision == "tf32"):
        share = rate / product_rate(device.type, HALF_TYPES.get(precision, torch.float32))
    unit = "images/s" if is_image else "x real time"
    usage = f"{rate:10,.0f}{share:7.1%}{peak / 1e9:9.1f}{waiting:9.1%}"
    return f"{batch:6} {precision:>5}{speed:11,.2f} {unit:12}{usage}"


def main(
    audio: Path | None = None,
    images: Path | None = None,
    presets: tuple[str, ...] = OWN_PRESETS,
    steps: int = 80,
    flags: str = "",
) -> None:
    """Each preset runs in a process of its own. Speeds are medians, without the run's first quarter.

    Args:
        audio: A folder or manifest whose clips are longer than a window. Without it, no audio preset runs.
        images: A folder or manifest of images. Without it, no image preset runs.
        presets: The presets to run.
        steps: Updates for each.
        flags: Further flags of train.py, as in --flags="--compile --batch-size 64".
    """
    print(f"{'preset':16} batch  type{'speed':>11}{'':13}   GFLOP/s  of mm  peak GB  waiting")
    for preset in presets:
        if data := images if PRESETS[preset].model.kind == "image" else audio:
            config = parse(["--preset", preset, "--data", str(data), "--steps", str(steps), *flags.split()])[
                0
            ]
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(f"{preset:16}{pool.submit(measure, config).result()}", flush=True)


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)
