"""Time and memory from a large CSV file to the first batch. Linux only."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
import tyro
from benchmarking import process_bytes

import cpc
from cpc.training.setup import set_up

ROWS_AT_ONCE = 200_000


def write_table(path: Path, size: float) -> None:
    """Unix milliseconds with a little jitter, six signals and a label."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for first in range(0, 1 << 40, ROWS_AT_ONCE):
            rows = first + np.arange(ROWS_AT_ONCE)
            columns: dict[str, np.ndarray] = {
                "timestamp": 1_700_000_000_000 + 20 * rows + rng.integers(-3, 4, len(rows))
            }
            columns |= {f"sensor_{n}": rng.normal(size=len(rows)).round(6) for n in range(6)}
            columns["label"] = np.array(["walk", "rest"])[rows // 5000 % 2]
            pyarrow.csv.write_csv(
                pyarrow.table(columns), file, pyarrow.csv.WriteOptions(include_header=not first)
            )
            if file.tell() >= size:
                return


def start(path: Path) -> tuple[float, float]:
    before, began = process_bytes("VmRSS"), time.perf_counter()
    set_up(cpc.make_config(data=path, cache_dir=path.parent)).batch(0)
    return time.perf_counter() - began, (process_bytes("VmHWM") - before) / 1e6


def main(gigabytes: tuple[float, ...] = (0.25, 2)) -> None:
    """The memory is the peak, and includes the cache's pages that were read.

    Args:
        gigabytes: The sizes of the files.
    """
    for size in gigabytes:
        with tempfile.TemporaryDirectory() as folder:
            write_table(path := Path(folder, "sensors.csv"), size * 1e9)
            for name in ("First", "Second"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    seconds, added = pool.submit(start, path).result()
                print(f"{name} start on {size:g} GB: {seconds:.0f} s, {added:,.0f} MB added.", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
