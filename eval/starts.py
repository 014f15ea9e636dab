"""Time and peak memory of a second `train.py --steps 1` on very many files. Linux only."""

import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
import tyro
from benchmarking import process_bytes
from PIL import Image

TRAIN = str(Path(__file__).parents[1] / "train.py")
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
    flags += ["--preset", "image-small"] * data.name.startswith("jpg")  # Its start reads no sample of images.
    command, began, said = [sys.executable, TRAIN, *flags, "--overwrite"], time.perf_counter(), list[str]()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as job:
        for line in job.stderr or ():
            said.append(line)
            if line.startswith("Training on"):
                ready = _columns(time.perf_counter() - began, process_bytes("VmHWM", job.pid))
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit("".join(said))
    return ready + _columns(time.perf_counter() - began, usage.ru_maxrss * 1024)


def _columns(seconds: float, peak_bytes: int) -> str:
    return f"{seconds:10.1f} s{peak_bytes / 1e9:6.2f} GB"


def main(
    scratch: Path, counts: tuple[int, ...] = (1000, 1_000_000), kinds: tuple[str, ...] = ("wav", "jpg")
) -> None:
    """The small set shows what Python, PyTorch and one update cost by themselves.

    Args:
        scratch: A folder with 15 GB free. Sets and caches that are already there are used as they are.
        counts: Numbers of files.
        kinds: Their suffixes.
    """
    print(f"{'':5}{'files':>10}{'to the first update':>21}{'to the end':>21}")
    for kind in kinds:
        for count in counts:
            if not (data := scratch / f"{kind}-{count}").exists():
                write(data, kind, count)
            start(data)  # This one builds the cache.
            print(f"{kind:5}{count:10,}{start(data)}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
