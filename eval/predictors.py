"""Predictors on real data: how long one takes, a regression's intervals, and a pretrained backbone."""

import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from benchmarking import ROOT

import cpc
from cpc.cli.adapt import describe as describe_predictor
from cpc.cli.fewshot import describe as describe_curve
from cpc.cli.process import set_up_process

FASHION_IMAGES, FITTED_SHARE = 1000, 0.7


def speed(run: Path, fsdd: Path) -> None:
    """The whole command on five clips of each digit, with an empty cache."""
    rows = (
        pd.read_csv(fsdd / "by-speaker.tsv", sep="\t")
        .query("split == 'train'")
        .groupby("digit")
        .sample(5, random_state=0)
    )
    with tempfile.TemporaryDirectory() as folder:
        rows.assign(path=[fsdd.absolute() / each for each in rows.path]).to_csv(
            listed := Path(folder, "few.csv")
        )
        flags = [
            "--data",
            listed,
            "--label",
            "digit",
            "--group",
            "speaker",
            "--cache-dir",
            folder,
            "--out",
            Path(folder, "p"),
        ]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "cpc", "adapt", run.absolute(), *map(str, flags)], cwd=ROOT, check=True
        )
    print(f"cpc adapt took {time.perf_counter() - start:.1f} s.")


def carbon_dioxide(table: Path) -> None:
    """From the other office sensors: cross-validated on the first rows, and then tried on the later ones."""
    rows = pd.read_csv(table)
    with tempfile.TemporaryDirectory() as folder:
        first, later, run, out = (
            Path(folder, name) for name in ("first.csv", "later.csv", "run", "predictor")
        )
        rows[: (edge := int(FITTED_SHARE * len(rows)))].to_csv(first, index=False)
        rows[edge:].to_csv(later, index=False)
        cpc.train(cpc.make_config("series-small", data=first, label_columns="CO2", out=run, steps=500))
        print(describe_predictor(cpc.adapt(run, data=first, label="CO2", task="regression", out=out)))
        found = cpc.predict(out, data=later)
    times = (pd.to_datetime(rows.date) - pd.Timestamp(0)).dt.total_seconds()
    truth = np.interp((found.start + found.end) / 2, times, rows.CO2)
    print(
        f"Later: error {np.abs(found.prediction - truth).mean():.0f} ppm, against "
        f"{np.abs(rows.CO2[:edge].mean() - truth).mean():.0f} for the mean; the intervals cover "
        f"{((found.low < truth) & (truth < found.high)).mean():.0%} and are "
        f"{(found.high - found.low).mean():.0f} wide."
    )


def pretrained(fashion_mnist: Path, episodes: int = 5) -> None:
    """Prototypical fine-tuning of a ViT's last two blocks, 5-way 5-shot, on the first test images."""
    x, y = (
        np.frombuffer(gzip.decompress((fashion_mnist / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8)[
            header:
        ]
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    tuning = {"fine_tune": "last", "blocks": 2, "tune_steps": 10, "learning_rates": [1e-4], "scratch": False}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            data := Path(folder, "fashion.npz"),
            x=x.reshape(-1, 28, 28)[:FASHION_IMAGES],
            y=y[:FASHION_IMAGES],
        )
        settings = {"ways": 5, "shots": 5, "episodes": episodes, "head": "prototypes", "image_size": 96}
        print(describe_curve(cpc.fewshot("google/vit-base-patch16-224", data=data, **settings | tuning)))


if __name__ == "__main__":
    set_up_process()
    tyro.extras.subcommand_cli_from_dict({"speed": speed, "co2": carbon_dioxide, "pretrained": pretrained})
