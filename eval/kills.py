"""Kill a run again and again with SIGKILL, and compare its end with an uninterrupted run's. POSIX only."""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch
import tyro
from benchmarking import ROOT

from cpc.training.checkpoints import checkpoints_in, read_tensors

RECIPE = "--preset speech-small --device cpu --bank-size 1024 --bank-momentum 0.99 --log-every 1 --resume"
MOMENTS = ("start-up", "cache build", "save", "save", "training", "training")


def start(data: Path, folder: Path, steps: int, processes: int) -> subprocess.Popen[bytes]:
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    places = ["--data", data, "--out", folder / "run", "--cache-dir", folder / "cache"]
    flags = [*RECIPE.split(), "--steps", steps, "--checkpoint-every", 7, *places]
    command = [sys.executable, *torchrun * (processes > 1), ROOT / "train.py", *flags]
    with (folder / "log").open("wb") as log:
        return subprocess.Popen([str(word) for word in command], stdout=log, stderr=log)


def kill(job: subprocess.Popen[bytes], folder: Path, moment: str, dice: random.Random) -> str:
    """Returns what the run was found to be doing, going by the files that it left."""
    run, cache, began = folder / "run", folder / "cache", time.time()

    def is_saving() -> bool:
        return any(
            modified(path)
            for path in (*run.glob("checkpoints/.*.partial"), run / ".model.safetensors.partial")
        )

    def is_decoding() -> bool:
        return any(map(modified, cache.glob("audio-*/content-*.bin"))) and not modified(run / "config.json")

    def modified(path: Path) -> bool:
        try:
            return path.stat().st_mtime > began
        except FileNotFoundError:
            return False

    triggers: dict[str, tuple[Callable[[], bool], float]] = {
        "start-up": (lambda: True, 3.0),
        "cache build": (is_decoding, 1.0),
        "save": (is_saving, 0.002),
        "training": (lambda: modified(run / "metrics.jsonl"), 1.5),
    }
    ready, most_seconds = triggers[moment]
    while not ready() and job.poll() is None:
        time.sleep(0.0005)
    time.sleep(dice.uniform(0, most_seconds))
    if job.poll() is not None:
        sys.exit(
            f"The run failed, or ended too early and needs more --steps:\n{(folder / 'log').read_text()}"
        )
    # torchrun's workers are in sessions of their own.
    subprocess.run(["pkill", "-KILL", "-f", str(folder / "run")], check=True)
    job.wait()
    trains = modified(run / "metrics.jsonl")
    return "save" if is_saving() else "training" if trains else "cache build" if is_decoding() else "start-up"


def main(data: Path, kills: int = 30, steps: int = 300, processes: int = 1, seed: int = 0) -> None:
    """Exits with status 1 if anything differs.

    Args:
        data: A folder or manifest of audio.
        kills: How often to kill the run.
        steps: Its length.
        processes: More than 1 runs it under torchrun.
        seed: Of the moments.
    """
    dice, hits = random.Random(seed), Counter[str]()
    moments = dice.sample((MOMENTS * kills)[:kills], kills)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        whole, cut = Path(first), Path(second)
        for moment in moments:
            if moment == "cache build":
                shutil.rmtree(cut / "cache", ignore_errors=True)
            hits[kill(start(data, cut, steps, processes), cut, moment, dice)] += 1
        for folder in (cut, whole):
            if start(data, folder, steps, processes).wait():
                sys.exit((folder / "log").read_text())
        ours, expected = (read_tensors(checkpoints_in(folder / "run")[-1]) for folder in (cut, whole))
        rows, expected_rows = (
            [
                (row["step"], row["loss"])
                for row in map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
            ]
            for folder in (cut, whole)
        )
    checks = {
        "weights, optimiser and bank bit-equal": all(
            torch.equal(ours[name], expected[name]) for name in expected
        ),
        "every step logged once": [step for step, _ in rows] == list(range(1, steps + 1)),
        "every loss equal": rows == expected_rows,
    }
    print(f"{kills} kills: {dict(hits)}", *(f"{name}: {passed}" for name, passed in checks.items()), sep="\n")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    tyro.cli(main)
