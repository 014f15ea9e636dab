"""What it costs to look at a speech run: the report, the audit, ABX and the health metrics."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tyro
from benchmarking import ROOT, median_seconds

import cpc
from cpc.cli.process import set_up_process
from cpc.training.learner import Learner
from cpc.training.setup import set_up
from cpc.training.validation import VALIDATION_WINDOWS, health, validate


def timed(*arguments: object) -> str:
    """The whole command, its start-up included."""
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "cpc", *map(str, arguments), "--device", "cpu"], cwd=ROOT, check=True
    )
    return f"{time.perf_counter() - start:.0f} s"


def enlarged(manifest: Path, phones: Path, times: int, folder: Path) -> tuple[Path, Path]:
    """Links under other names stand in for more recordings."""
    rows, segments = (
        pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False) for path in (manifest, phones)
    )
    for copy in range(times):
        for path in map(Path, rows["path"]):
            (folder / f"{copy}-{path.name}").symlink_to((manifest.parent / path).absolute())
    names, utterance = rows["path"].map(lambda path: Path(path).name), segments.columns[0]
    for table, column, values in ((rows, "path", names), (segments, utterance, segments[utterance])):
        copies = [table.assign(**{column: f"{copy}-" + values}) for copy in range(times)]
        pd.concat(copies).to_csv(folder / f"{column}.tsv", sep="\t", index=False)
    return folder / "path.tsv", folder / f"{utterance}.tsv"


def health_share(manifest: Path) -> str:
    setup = set_up(cpc.make_config("speech-small", data=manifest))
    learner, rng, val = (
        Learner(setup.model, setup.config, torch.device("cpu")),
        np.random.default_rng(0),
        setup.val,
    )
    assert val is not None
    between = setup.config.run.validate_every * median_seconds(lambda: learner.update(setup.batch(0), 0))
    batch = val.spread(rng, VALIDATION_WINDOWS)
    with torch.no_grad():
        out = learner.model.undelayed(torch.from_numpy(batch.x), torch.from_numpy(batch.lengths))
        own = median_seconds(lambda: health(learner.head, out, rng))
    whole = median_seconds(lambda: validate(learner, val))
    return f"{own / between:.2%} of training; all of validation, {whole / between:.2%}"


def main(run: Path, data: Path) -> None:
    """Each command starts with an empty cache.

    Args:
        run: A run of speech-small.
        data: The folder librispeech-mini.
    """
    run, manifest, phones = (
        path.absolute() for path in (run, data / "by-speaker.tsv", data / "phones-pocketsphinx.tsv")
    )
    results = {"audit": timed("audit", run), "health": health_share(manifest)}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            listed, labels = enlarged(manifest, phones, times, Path(folder))
            flags = ("--data", listed, "--segments", labels, "--cache-dir", folder)
            taken = timed("report", run, *flags, "--out", page := Path(folder, "report.html"))
            results[f"report, {times}x the data"] = f"{taken}, {page.stat().st_size / 1e6:.2f} MB"
    with tempfile.TemporaryDirectory() as folder:
        results["abx"] = timed("abx", run, "--data", manifest, "--segments", phones, "--cache-dir", folder)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)
