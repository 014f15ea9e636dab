"""Recall and speed of the approximate index against exact search, on real patches."""

import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import torch
import tyro
from benchmarking import median_seconds

import encoders
from cpc.data.config import DataConfig
from cpc.features.indexing import write_index
from cpc.features.search import Index
from cpc.features.vector_index import unit

QUERIES, TIMED_SINGLY, TOP = 500, 20, 10


def main(run: Path, data: tuple[Path, ...], queries: Path) -> None:
    """Both indexes are built as cpc search builds them.

    Args:
        run: A run on images.
        data: The images to index, patch by patch.
        queries: A folder of other JPEG images. One random patch of each is looked for.
    """
    model, rng = encoders.load(run), np.random.default_rng(0)
    files = sorted(queries.rglob("*.[jJ][pP]*[gG]"))
    grids = (model.embed(files[index], layer="latent") for index in rng.permutation(len(files))[:QUERIES])
    patches = torch.stack([grid[tuple(rng.integers(len(grid), size=2))] for grid in grids])
    found, seconds = [], []
    for exact in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            start, source = time.perf_counter(), DataConfig(data, cache_dir=Path(folder))
            count = write_index(
                model, str(run), source, Path(folder), None, "none", None, exact, False, torch.device("cpu")
            )
            built, index = time.perf_counter() - start, Index(Path(folder), model)
        rows, times = _search(index.vectors, unit(patches, index.mean))
        del index
        found.append(rows)
        seconds.append(times)
        print(
            f"{'Exact' if exact else 'Approximate'}: {count:,} vectors of {patches.shape[1]}, built in "
            f"{built:.0f} s. A query takes {1000 * times[0]:.2f} ms alone, and {1000 * times[1]:.2f} ms "
            f"among {len(patches)}.",
            flush=True,
        )
    recall = np.mean([len(np.intersect1d(*pair)) / TOP for pair in zip(*found, strict=True)])
    alone, together = np.divide(seconds[0], seconds[1])
    print(f"Recall@{TOP} is {recall:.3f}, at {alone:.0f} times the speed alone and {together:.0f} together.")


def _search(index: faiss.Index, queries: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    alone = median_seconds(
        lambda: [index.search(query[None], TOP) for query in queries[:TIMED_SINGLY]], calls=1
    )
    together = median_seconds(lambda: index.search(queries, TOP), calls=1)
    return index.search(queries, TOP)[1], (alone / TIMED_SINGLY, together / len(queries))


if __name__ == "__main__":
    tyro.cli(main)
