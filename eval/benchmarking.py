"""What the benchmarks share. Importing it also lets them import the project from a checkout."""

import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))

PRODUCT_SIZE = 4096


def median_seconds(
    step: Callable[[], object], device: str = "cpu", calls: int = 3, seconds: float = 3.0
) -> float:
    """Of at least so many calls and seconds. As many seconds go first, for the heap to reach its size."""

    def times(at_least: int) -> list[float]:
        taken = list[float]()
        while len(taken) < at_least or sum(taken) < seconds:
            start = time.perf_counter()
            step()
            if device == "cuda":
                torch.cuda.synchronize()
            taken.append(time.perf_counter() - start)
        return taken

    times(1)
    return statistics.median(times(calls))


def product_rate(device: str = "cpu", dtype: torch.dtype = torch.float32) -> float:
    """GFLOP/s of a large matrix product."""
    size = PRODUCT_SIZE * (2 if device == "cuda" else 1)
    a, b, result = torch.randn(3, size, size, device=device, dtype=dtype)
    return 2 * size**3 / 1e9 / median_seconds(lambda: torch.mm(a, b, out=result), device, seconds=1)


def process_bytes(field: str, process: int | str = "self") -> int:
    """VmRSS, its peak VmHWM, or RssAnon, which leaves out mapped files. Linux only."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    assert found
    return 1024 * int(found[1])
