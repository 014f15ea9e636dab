"""All that needs a card, in parts that each end within 8 minutes, the most important first.

Each part writes its JSON after every measurement. `--device cpu --quick` rehearses all of it without a card.
"""

import json
import multiprocessing
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, get_args

import gpu_jobs
import torch
import tyro
from benchmarking import ROOT
from speed import Contender

from cpc.config.presets import PRESETS
from cpc.runtime.cores import worker_count

Part = Literal[
    "tests",
    "updates",
    "peer",
    "scores",
    "audio",
    "speech",
    "series",
    "cifar",
    "imagenette",
    "transfer",
    "teacher",
    "init",
    "feed",
    "compile",
]
Jobs = Iterator[tuple[str, Callable[[], Any]]]

PART_SECONDS = 8 * 60
SCORED_RECIPES = ("phones-small", "imagenet")
PEER_PRESETS, COMPILED_PRESETS = ("speech-paper", "speech-modified"), ("speech-small", "image-small")


@dataclass(frozen=True)
class Options:
    """Measure the GPU path."""

    parts: tuple[Part, ...] = get_args(Part)
    out: Path = Path("runs/gpu")
    """Gets one JSON file for each part."""
    data: Path | None = None
    """The folder that holds the data sets of docs/benchmarks.md. A score whose set it lacks is skipped."""
    jpegs: Path | None = None
    """A folder of photographs of ImageNet's size. `feed` needs it."""
    cpc_audio: Path | None = None
    """A checkout of facebookresearch/CPC_audio. Without one, the peer is plain_reference.py."""
    pretrained: str | None = None
    """A model of images for `teacher` and `init`, such as a folder where the Hub cannot be reached."""
    presets: tuple[str, ...] = tuple(PRESETS)
    """Those to time."""
    device: Literal["cuda", "cpu"] = "cuda"
    quick: bool = False
    """Tiny batches and a few updates: it checks this script, and its figures mean nothing."""


def tests(options: Options) -> Jobs:
    def run() -> dict[str, Any]:
        flags = [
            "-q",
            "--tb=short",
            "--durations=5",
            "--dist=worksteal",
            "--numprocesses",
            str(min(8, worker_count())),
        ]
        chosen = [
            "tests/training/test_gpu.py",
            "tests/training/test_kernels.py",
            *["-m", "gpu"] * options.quick,
        ]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *flags, *chosen],
            cwd=ROOT,
            capture_output=True,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "2"},
        )
        (options.out / "tests.log").write_text(done.stdout + done.stderr)
        summary = done.stdout.strip().rpartition("\n")[2]
        return {"error" if done.returncode else "summary": summary or done.stderr}

    yield "pytest", run


def updates(options: Options) -> Jobs:
    for preset in options.presets:
        for path in ("default", "eager"):
            yield (
                f"{preset} {path}",
                partial(gpu_jobs.time_updates, preset, path, options.device, options.quick),
            )


def peer(options: Options) -> Jobs:
    name, root = ("cpc_audio", options.cpc_audio) if options.cpc_audio else ("plain", ROOT)
    for preset in (each for each in PEER_PRESETS if each in options.presets):
        batch = 1 if options.quick else PRESETS[preset].schedule.batch_size
        for worker, place in (("ours", ROOT), (name, root)):
            contender = Contender(worker, place, precision="auto", preset=preset)
            yield f"{preset} {worker}", partial(contender.run, batch, options.device)


def scores(options: Options) -> Jobs:
    for recipe in SCORED_RECIPES:
        for path in ("default", "eager"):
            yield (
                f"{recipe} {path}",
                partial(gpu_jobs.score, recipe, path, options.data, options.device, options.quick),
            )


def _base(recipe: str, options: Options) -> Jobs:
    yield recipe, partial(gpu_jobs.score, recipe, "default", options.data, options.device, options.quick)


# Each base preset trains for most of a part, and is then probed.
audio, speech, series = (partial(_base, recipe) for recipe in ("esc50-base", "phones-base", "ecg-base"))
cifar, imagenette = (partial(_base, recipe) for recipe in ("cifar10-base", "imagenette-base"))


def transfer(options: Options) -> Jobs:
    for case in gpu_jobs.TRANSFER_CASES:
        for path in ("default", "eager"):
            yield f"{case} {path}", partial(gpu_jobs.time_transfer, case, path, options.device, options.quick)


def _built_on(recipe: str, flag: str, options: Options) -> Jobs:
    own = {"preset": "image-base" if flag == "teacher" else "image-conv", "minutes": 4}
    own |= {flag: options.pretrained} if options.pretrained else {}
    yield recipe, partial(gpu_jobs.score, recipe, "default", options.data, options.device, options.quick, own)


teacher, init = (
    partial(_built_on, "cifar10-teacher", "teacher"),
    partial(_built_on, "solar-cells-init", "init"),
)


def feed(options: Options) -> Jobs:
    yield "speech-small prepared", partial(gpu_jobs.time_preparation, options.device)
    for cpus in (worker_count(), 4):
        for decoder in ("cpu", "cuda"):
            job = partial(
                gpu_jobs.wait_for_jpegs, options.jpegs, decoder, cpus, options.device, options.quick
            )
            yield f"image-medium, {cpus} CPUs, decoded by {decoder}", job


def compile(options: Options) -> Jobs:
    for preset in (each for each in COMPILED_PRESETS if each in options.presets):
        yield preset, partial(gpu_jobs.time_updates, preset, "compiled", options.device, options.quick)


def isolated(job: Callable[[], Any], seconds: float) -> Any:
    """In a fork, so that a fault or a full card costs one figure. This process never touches the card."""

    def answer(pipe: Connection) -> None:
        os.setsid()
        try:
            pipe.send(job())
        except Exception:
            pipe.send({"error": traceback.format_exc()})

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    (process := context.Process(target=answer, args=(theirs,))).start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(seconds) else {"error": "The part's time ran out."}
    except EOFError:
        return {"error": "The process died."}
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid or 0, signal.SIGKILL)  # With all that it started.
        process.join()


def main(options: Options) -> int:
    """Returns 1 if anything failed."""
    options.out.mkdir(parents=True, exist_ok=True)
    # Every optimiser imports this, which takes seconds. Asking CUDA itself for a card would spoil the forks.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    import_module("torch._dynamo")
    card = isolated(torch.cuda.get_device_name, 60) if options.device == "cuda" else platform.processor()
    if isinstance(card, dict):
        print("Error: there is no CUDA device. To rehearse, give --device cpu --quick.", file=sys.stderr)
        return 2
    machine, failed = {"device": card, "cpus": worker_count(), "torch": torch.__version__}, False
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = os.environ["CPC_CACHE_DIR"] = scratch  # A killed job cannot clean up after itself.
        for part in options.parts:
            results, deadline = dict[str, Any](), time.monotonic() + PART_SECONDS
            for name, job in globals()[part](options):
                results[name] = result = isolated(job, max(0, deadline - time.monotonic()))
                written = machine | {"quick": options.quick, "results": results}
                (options.out / f"{part}.json").write_text(json.dumps(written, indent=1))
                failed |= "error" in result
                shown = (
                    f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}"
                    for k, v in result.items()
                    if k != "kernels"
                )
                print(f"{part}: {name}: {', '.join(shown)}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options)))
