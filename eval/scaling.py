"""How training scales with hours of audio and with processes, and the frame probe's memory. Linux only."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import soundfile
import torch
import tyro
from benchmarking import ROOT

import cpc
from cpc.cli.process import keep_freed_memory
from cpc.training.learner import Learner
from cpc.training.setup import set_up

RATE, CLIP_SECONDS, PHONE_SECONDS, PHONES = 16_000, 12, 0.1, 41


class Usage(NamedTuple):
    ready: float
    """Seconds until the run began to train."""
    seconds: float
    peak_mb: float
    """While training: resident, but not a mapped file's pages."""


def run(*arguments: object, trains_once: Path | None = None, threads: int | None = None) -> Usage:
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    began, ready, peak = time.perf_counter(), 0.0, 0
    with tempfile.TemporaryFile("w+") as log:
        job = subprocess.Popen(
            [sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, stdout=log, stderr=log
        )
        while job.poll() is None:
            if trains_once is None or trains_once.exists():
                ready = ready or time.perf_counter() - began
                with suppress(OSError, IndexError):
                    peak = max(
                        peak,
                        int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{job.pid}/status").read_text())[0]),
                    )
            time.sleep(0.05)
        log.seek(0)
        if job.returncode:
            sys.exit(log.read())
    return Usage(ready, time.perf_counter() - began, peak * 1024 / 1e6)


def train(folder: Path, data: Path, *flags: object, processes: int = 0) -> tuple[Usage, dict[str, Any]]:
    """Gives the run's folder and median speed too. With `processes`, each has one thread."""
    out = Path(tempfile.mkdtemp(dir=folder))
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"] * (
        processes > 1
    )
    places = ["--data", data, "--out", out, "--cache-dir", folder / "cache", "--device", "cpu"]
    usage = run(
        *torchrun, "train.py", *places, *flags, trains_once=out / "metrics.jsonl", threads=min(processes, 1)
    )
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()][1:]
    return usage, {"run": out, "speed": statistics.median(row["audio_seconds_per_second"] for row in rows)}


def write_noise(folder: Path, files: int, clips_each: int) -> Path:
    folder.mkdir()
    for index in range(files):
        rng = np.random.default_rng(index)
        with soundfile.SoundFile(folder / f"{index}.wav", "w", RATE, 1) as file:
            for _ in range(clips_each):
                file.write(rng.integers(-3000, 3000, RATE * CLIP_SECONDS, np.int16))
    return folder


def hours(folder: Path) -> None:
    corpora = {"1 hour": (300, 1), "10 hours": (3000, 1), "one 3-hour file": (1, 900)}
    paths = {name: write_noise(folder / name, *shape) for name, shape in corpora.items()}
    cases = [*((name, "on") for name in corpora), ("10 hours", "off")]
    usages, setups = [], []
    for name, cache in cases:
        os.sync()
        flags = ("--preset", "speech-small", "--cache", cache, "--log-every", 10, "--steps")
        usages.append([train(folder, paths[name], *flags, steps)[0] for steps in (10, 40)])
        setups.append(
            set_up(cpc.make_config("speech-small", data=paths[name], cache=cache, cache_dir=folder / "cache"))
        )

    # The corpora take turns in one process, because the machine's speed drifts between runs.
    keep_freed_memory()
    learner, times = (
        Learner(setups[0].model, setups[0].config, torch.device("cpu")),
        np.zeros((80, len(cases))),
    )
    for step, index in np.ndindex(*times.shape):
        start = time.perf_counter()
        learner.update(setups[index].batch(step), step)
        times[step, index] = time.perf_counter() - start
    print(f"{'':26}first start s  second start s  resident MB  update ms")
    for (name, cache), (first, second), seconds in zip(cases, usages, np.median(times, 0), strict=True):
        starts = f"{first.ready:13.1f}{second.ready:16.1f}"
        print(
            f"{name + ', cache ' + cache:26}{starts}{second.peak_mb:13.0f}{1000 * seconds:11.1f}", flush=True
        )


def processes(folder: Path) -> None:
    data = write_noise(folder / "noise", 50, 1)
    for preset, steps, batch in (("speech-small", 96, 16), ("speech-modified", 12, 8)):
        flags = ("--preset", preset, "--steps", steps, "--log-every", steps // 12, "--negatives", "batch")
        one, shared, doubled = (
            train(folder, data, *flags, "--num-negatives", 128, "--batch-size", size, processes=count)[1][
                "speed"
            ]
            for count, size in ((1, batch), (2, batch), (2, 2 * batch))
        )
        alone = partial(
            train, folder, data, *flags, "--num-negatives", 128, "--batch-size", batch, processes=1
        )
        with ThreadPoolExecutor(2) as pool:
            apart = sum(job.result()[1]["speed"] for job in [pool.submit(alone) for _ in range(2)])
        print(
            f"{preset}: {one:.1f}x real time on 1 process. 2 give {shared / one:.2f} times that at the same "
            f"global batch, and {doubled / one:.2f} at the same batch each. "
            f"2 separate jobs give {apart / one:.2f}.",
            flush=True,
        )


def probe(folder: Path, total_hours: int) -> None:
    """Links to one clip stand in for a corpus. The network is tiny, but its output has the real size."""
    data, rng = write_noise(folder / "clips", 1, 1), np.random.default_rng(0)
    with (folder / "phones.txt").open("w") as labels:
        for index in range(total_hours * 3600 // CLIP_SECONDS):
            if index:
                os.link(data / "0.wav", data / f"{index}.wav")
            phones = rng.integers(PHONES, size=round(CLIP_SECONDS / PHONE_SECONDS)).repeat(
                round(100 * PHONE_SECONDS)
            )
            print(index, *phones[: 1 + (RATE * CLIP_SECONDS - 400) // 160], file=labels)
    network = (
        "--mel-stack",
        1,
        "--mel-stride",
        1,
        "--encoder-width",
        8,
        "--encoder-layers",
        1,
        "--latent-dim",
        256,
    )
    model = train(folder, data / "0.wav", "--preset", "speech-small", *network, "--steps", 6)[1]["run"]
    places = (
        "--data",
        data,
        "--segments",
        folder / "phones.txt",
        "--cache",
        "off",
        "--cache-dir",
        folder / "cache",
    )
    usage = run(
        "eval/linear_probe.py", model, *places, "--layer", "latent", "--sgd-steps", 2000, "--device", "cpu"
    )
    print(
        f"Frame probe on {total_hours} hours, {total_hours * 360_000 * 256 * 4 / 1e9:.1f} GB of features: "
        f"{usage.seconds:.0f} s, {usage.peak_mb:,.0f} MB resident."
    )


def main(
    parts: tuple[Literal["hours", "processes", "probe"], ...] = ("hours", "processes", "probe"),
    probe_hours: int = 100,
    scratch: Path | None = None,
) -> None:
    """All the audio is generated noise.

    Args:
        parts: What to measure.
        probe_hours: The size of the probe's corpus. Each hour needs 0.37 GB of disk.
        scratch: A folder on disk. None is the system's temporary folder.
    """
    for part in parts:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            if part == "probe":
                probe(Path(folder), probe_hours)
            else:
                (hours if part == "hours" else processes)(Path(folder))


if __name__ == "__main__":
    tyro.cli(main)
