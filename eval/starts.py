"""Time and peak memory of `train.py --steps 1` on very many files, the first time and again. Linux only."""

import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
import tyro
from PIL import Image

TRAIN = Path(__file__).parents[1] / "train.py"
FILES_A_FOLDER = 1000


def content(kind: str, rng: np.random.Generator) -> bytes:
    """A quarter of a second of noise, or a small JPEG of it. Either fits one block of a disk."""
    file = io.BytesIO()
    if kind == "wav":
        soundfile.write(file, rng.normal(0, 0.1, 2000), 8000, format="WAV")
    else:
        Image.fromarray(rng.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(file, "JPEG")
    return file.getvalue()


def write(data: Path, kind: str, count: int) -> None:
    rng = np.random.default_rng(0)
    contents = [content(kind, rng) for _ in range(FILES_A_FOLDER)]
    for number in range(count // FILES_A_FOLDER):
        (folder := data / f"site-{number:04}").mkdir(parents=True)
        for index, each in enumerate(contents):
            (folder / f"recording-{number:04}-{index:04}.{kind}").write_bytes(each)


def start(data: Path) -> str:
    flags = ["--data", str(data), "--out", f"{data}-run", "--cache-dir", f"{data}-cache", "--steps", "1"]
    began = time.perf_counter()
    with data.with_suffix(".log").open("w") as log:
        job = subprocess.Popen([sys.executable, TRAIN, *flags, "--overwrite"], stdout=log, stderr=log)
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit(f"Training failed. See {log.name}.")
    return f"{time.perf_counter() - began:10.1f} s{usage.ru_maxrss * 1024 / 1e9:6.2f} GB"


def main(
    scratch: Path, counts: tuple[int, ...] = (1000, 1_000_000), kinds: tuple[str, ...] = ("wav", "jpg")
) -> None:
    """The small set shows what Python, PyTorch and one update cost by themselves.

    Args:
        scratch: A folder with 15 GB free. Sets and caches that are already there are used as they are.
        counts: Numbers of files.
        kinds: Their suffixes.
    """
    print(f"{'':5}{'files':>10}{'first start':>21}{'second start':>21}")
    for kind in kinds:
        for count in counts:
            if not (data := scratch / f"{kind}-{count}").exists():
                write(data, kind, count)
            print(f"{kind:5}{count:10,}{start(data)}{start(data)}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
