"""Time and peak memory of probing a million rows. Linux only."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import tyro
from benchmarking import process_bytes

from cpc.data.items import Item
from cpc.data.recordings import Recording
from cpc.evaluation.labels import Labelled
from cpc.evaluation.sgd import BATCH_SIZE
from cpc.evaluation.solvers import Solver, fit_and_score
from cpc.evaluation.task import ProbeTask
from cpc.features.store import FeatureStore
from encoders.kinds import Split

CLASSES, DIM, PASSES = 1000, 1024, 1


def probing(count: int, folder: Path) -> tuple[float, str]:
    """Writing the rows, one pass of SGD, and scoring. Each class is a Gaussian around its own centre."""
    start, centres = time.perf_counter(), 0.15 * torch.randn(CLASSES, DIM)
    splits: list[Split] = [
        "val" if i < 2000 else "test" if i < count // 25 else "train" for i in range(count)
    ]
    item, rows, names = Item(folder), np.zeros(1, int), np.arange(CLASSES).astype(str).astype(object)[:, None]
    recordings = (Recording(item, index, 0, 1, str(index), split) for index, split in enumerate(splits))
    task = ProbeTask.of([Labelled(r, rows, names[r.source % CLASSES]) for r in recordings])
    store = FeatureStore(count, DIM, folder)
    for index, labels in enumerate(task.labels.split(BATCH_SIZE)):
        store.write(index * BATCH_SIZE, centres[labels] + torch.randn(len(labels), DIM))
    marks, _ = fit_and_score(store, task, Solver("sgd", PASSES * count // BATCH_SIZE), torch.device("cpu"))
    return time.perf_counter() - start, f"top-1 {marks.top1.mean():.1%}, top-5 {marks.top5.mean():.1%}"


def measure(count: int, scratch: Path | None) -> str:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        seconds, result = probing(count, Path(folder))
    return f"{count:11,}{seconds:9.1f}{process_bytes('VmHWM') / 1e9:9.2f}   {result}"


def main(counts: tuple[int, ...] = (250_000, 1_000_000), scratch: Path | None = None) -> None:
    """Each line is measured in a process of its own.

    Args:
        counts: Numbers of rows.
        scratch: A folder on disk with 5 GB free. None is the system's temporary folder.
    """
    print(f"{'count':>11}{'seconds':>9}{'peak GB':>9}")
    for count in counts:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, count, scratch).result(), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
