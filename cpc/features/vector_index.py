"""Nearest neighbours by cosine, with faiss: exact for few vectors, and by inverted lists for many."""

import math
from typing import Any

import faiss
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.features.store import FeatureStore
from cpc.runtime.console import track

MOST_EXACT = 50_000
# faiss asks for at least 39 training points for each list.
LISTS_PER_ROOT, POINTS_PER_LIST, ITERATIONS = 4, 40, 8
TUNING_QUERIES, TUNING_NEIGHBOURS, TARGET_RECALL = 400, 10, 0.975


def unit(vectors: Tensor, mean: Tensor) -> np.ndarray:
    """Scale vectors to unit length. They are centred first, or what all share would make them alike."""
    return F.normalize(vectors - mean, dim=1).numpy()


def build_index(store: FeatureStore, owners: np.ndarray, exact: bool) -> tuple[Any, Tensor]:
    """Build the index of the first `len(owners)` rows, and their mean.

    `owners` says which file each is from.
    """
    rows = range(len(owners))
    mean = torch.zeros(store.dim, dtype=torch.float64)
    for _, chunk in store.chunks(rows):
        mean += chunk.sum(0, dtype=torch.float64)
    mean = (mean / len(rows)).float()
    if exact or len(rows) <= MOST_EXACT:
        index = faiss.IndexFlatIP(store.dim)
    else:
        lists = min(round(LISTS_PER_ROOT * math.sqrt(len(rows))), len(rows) // POINTS_PER_LIST)
        # Half precision halves the memory, and is exact enough to rank by.
        index = faiss.index_factory(store.dim, f"IVF{lists},SQfp16", faiss.METRIC_INNER_PRODUCT)
        index.cp.niter = ITERATIONS
        index.train(unit(_sample(store, len(rows), lists * POINTS_PER_LIST)[1], mean))
        index.nprobe = _lists_to_visit(index, store, owners, mean)
    for _, chunk in track(store.chunks(rows, 1 << 16), "Indexing", None):
        index.add(unit(chunk, mean))
    return index, mean


def _sample(store: FeatureStore, rows: int, count: int) -> tuple[np.ndarray, Tensor]:
    chosen = np.sort(np.random.default_rng(0).choice(rows, min(count, rows), replace=False))
    vectors = torch.empty(len(chosen), store.dim)
    for place, row in enumerate(chosen):
        store.read(range(row, row + 1), vectors[place : place + 1])
    return chosen, vectors


def _lists_to_visit(index: Any, store: FeatureStore, owners: np.ndarray, mean: Tensor) -> int:
    """Enough to reach the true neighbours of a sample. Those in a query's own file are too easy to count."""
    if len(np.unique(owners)) < TUNING_NEIGHBOURS:
        owners = np.arange(len(owners)) * 100 // len(owners)
    chosen, vectors = _sample(store, len(owners), TUNING_QUERIES)
    queries = unit(vectors, mean)
    best = faiss.ResultHeap(len(queries), TUNING_NEIGHBOURS, keep_max=True)
    for place, chunk in store.chunks(range(len(owners)), 1 << 13):
        scores = queries @ unit(chunk, mean).T - 4 * (owners[chosen, None] == owners[place]).astype(
            np.float32
        )
        best.add_result(scores, np.tile(np.arange(place.start, place.stop), (len(queries), 1)))
    neighbours = store.take(best.I.ravel())
    homes = index.quantizer.assign(unit(neighbours, mean), 1).reshape(len(queries), -1)
    order = index.quantizer.assign(queries, index.nlist)
    ranks = (order[:, None] == homes[..., None]).argmax(2)
    return max(8, math.ceil(np.quantile(ranks, TARGET_RECALL)) + 1)
