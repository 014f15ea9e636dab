"""A sample of short stretches, or of images, with one vector each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from sklearn.manifold import TSNE

from cpc.data.recordings import Recording
from cpc.evaluation.featurisers import labelled_features
from cpc.evaluation.labels import Labelled, sample_frames
from cpc.evaluation.sampling import Budget, thin
from cpc.modalities.source import Source
from encoders.kinds import Layer

BUDGET = Budget(items=800, frames=45_000, rows=800)
EXCERPT_FRAMES = 60
# With fewer held-out excerpts than this, training data is shown too.
ENOUGH_HELD_OUT = 100
FEWEST_MAPPED = 5


class Excerpt(NamedTuple):
    """Names some frames of a recording, or an image, with their label."""

    recording: Recording
    frames: range
    label: str


def choose_excerpts(source: Source, labelled: Sequence[Labelled] | None, in_time: bool) -> list[Labelled]:
    """Sample labelled segments if `in_time`, and else equal stretches.

    Without labels, each is labelled "".
    """
    if labelled is None:
        labelled = [Labelled(r, np.zeros(1, int), np.array([""], object)) for r in source.recordings]
    if source.has_time and not in_time:
        labelled = [_in_stretches(source.frames(each.recording), each) for each in labelled]
    held_out = [each for each in labelled if each.recording.split != "train"]
    enough = sum(len(each.labels) for each in held_out) >= ENOUGH_HELD_OUT
    return sample_frames(thin(source, held_out if enough else labelled, BUDGET), BUDGET.rows)


def _in_stretches(frames: int, whole: Labelled) -> Labelled:
    count = max(1, round(frames / EXCERPT_FRAMES))
    return Labelled(whole.recording, np.arange(frames) * count // frames, whole.labels[:1].repeat(count))


def embed_excerpts(
    source: Source,
    chosen: list[Labelled],
    names: Sequence[str],
    layer: Layer,
    pool: str,
    device: torch.device,
) -> tuple[list[Excerpt], dict[str, np.ndarray]]:
    """Give the excerpts, and for each named extractor their standardised vectors of unit length."""
    extractors = {name: source.extractor(name, layer, pool, device) for name in names}
    found = sorted(labelled_features(source, chosen, extractors, device), key=lambda pair: pair[0])
    excerpts = []
    for each in (chosen[index] for index, _ in found):
        for row, label in enumerate(each.labels):
            frames = np.flatnonzero(each.rows == row)
            excerpts.append(Excerpt(each.recording, range(frames[0], frames[-1] + 1), label))
    return excerpts, {name: _unit(np.concatenate([rows[name] for _, rows in found])) for name in names}


def _unit(vectors: np.ndarray) -> np.ndarray:
    standard = (vectors - vectors.mean(0)) / (vectors.std(0) + 1e-3 * vectors.std() + 1e-12)
    return standard / (np.linalg.norm(standard, axis=1, keepdims=True) + 1e-12)


def nearest(excerpts: Sequence[Excerpt], vectors: np.ndarray, count: int) -> np.ndarray:
    """Give each excerpt's neighbours as (excerpts, count), best first.

    Those of the own file come last, because they are alike anyway.
    """
    files = np.array([excerpt.recording.source for excerpt in excerpts])
    similarity = vectors @ vectors.T - 4 * (files[:, None] == files) - 4 * np.eye(len(files))
    return np.argsort(-similarity, axis=1, kind="stable")[:, : min(count, len(files) - 1)]


def flatten_to_map(vectors: np.ndarray) -> np.ndarray | None:
    """Place vectors at (n, 2) in 0..1 by t-SNE, or give None if there are too few different ones."""
    if len(vectors) < FEWEST_MAPPED or vectors.shape[1] < 2 or np.ptp(vectors, axis=0).max() < 1e-6:
        return None
    points = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), max_iter=500, random_state=0).fit_transform(
        vectors
    )
    return (points - points.min(0)) / (np.ptp(points, axis=0) + 1e-12)
