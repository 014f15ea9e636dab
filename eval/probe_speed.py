"""Time the probe: of a second run on the same data, and of many classes."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import benchmarking
import numpy as np
import pandas as pd
import tyro

import cpc
from cpc.cli.process import set_up_process


def probe_seconds(run: Path, cache: Path, *flags: str) -> float:
    """The whole command is timed, with its start-up."""
    command = [sys.executable, str(benchmarking.ROOT / "eval" / "linear_probe.py"), str(run), *flags]
    start = time.perf_counter()
    subprocess.run(
        [*command, "--cache-dir", str(cache), "--json", str(cache / "result.json")],
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - start


def second_run(data: Path, preset: str | None = None, group: str | None = None) -> None:
    """Probe three briefly trained runs in turn: a first, one with other settings, and one with another seed.

    Args:
        data: Labelled data of any kind.
        preset: The preset of the runs.
        group: The column of the groups.
    """
    flags = ["--data", str(data), *(["--group", group] if group else [])]
    runs: dict[str, dict[str, Any]] = {
        "first": {"steps": 20},
        "second": {"steps": 30},
        "another seed": {"steps": 30, "seed": 1},
    }
    with tempfile.TemporaryDirectory() as name:
        folder, cache = Path(name), Path(name) / "cache"
        for run, settings in runs.items():
            cpc.train(
                cpc.make_config(preset, data=data, group=group, out=folder / run, cache_dir=cache, **settings)
            )
            print(f"{run}: {probe_seconds(folder / run, cache, *flags):.0f} s", flush=True)


def many_classes(rows: int = 8000, classes: tuple[int, ...] = (10, 1000)) -> None:
    """Probe generated windows of sensors, whose class is a pattern that they hold under noise.

    Args:
        rows: The number of windows, of which a fifth are the test.
        classes: The numbers of classes to compare.
    """
    rng = np.random.default_rng(0)
    for count in classes:
        with tempfile.TemporaryDirectory() as name:
            folder, labels = Path(name), np.arange(rows) % count
            windows = rng.normal(size=(count, 128, 3))[labels] + rng.normal(size=(rows, 128, 3))
            table = pd.DataFrame({"path": [f"{index}.npy" for index in range(rows)], "label": labels})
            table["split"] = np.where(np.arange(rows) < 0.8 * rows, "train", "test")
            for path, window in zip(table["path"], windows.astype(np.float32), strict=True):
                np.save(folder / path, window)
            table.to_csv(data := folder / "manifest.csv", index=False)
            cache = folder / "cache"
            cpc.train(
                cpc.make_config("series-small", data=data, out=folder / "run", cache_dir=cache, steps=20)
            )
            print(f"{count:,} classes: {probe_seconds(folder / 'run', cache):.0f} s", flush=True)


if __name__ == "__main__":
    set_up_process()
    tyro.extras.subcommand_cli_from_dict({"second-run": second_run, "many-classes": many_classes})
