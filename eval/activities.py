"""The whole recordings of `har`, as tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

RATE = 50


def write_tables(tables: Sequence[pd.DataFrame], folder: Path) -> Path:
    """Save each under its number."""
    folder.mkdir(parents=True)
    for number, table in enumerate(tables):
        table.to_parquet(folder / f"{number}.parquet")
    return folder


def activity_tables(data: Path, split: str) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
    """Give the recordings to learn from, and those to score. For val, those are every third of train."""
    names = pd.read_table(data / "har" / "classes.tsv", index_col="label")["name"]
    signals = (data / "har" / "channels.txt").read_text().split()

    def table(path: Path) -> pd.DataFrame:
        x, labels = np.load(path).astype(np.float32), np.load(path.parent.with_name("labels") / path.name)
        columns = {"time": np.arange(len(x)) / RATE, **dict(zip(signals, x.T, strict=True))}
        return pd.DataFrame(columns | {"label": names.reindex(labels, fill_value="").to_numpy()})

    train, test = (
        [table(path) for path in sorted((data / "har" / "continuous" / name / "signals").glob("*.npy"))]
        for name in ("train", "test")
    )
    return (train, test) if split == "test" else (train[1::3] + train[2::3], train[::3])
