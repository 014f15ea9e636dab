"""Discrete units: k-means on frames, and how well the units follow the labels."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import safetensors
import safetensors.torch
import torch
from scipy import sparse, stats
from sklearn.metrics import mutual_info_score
from torch import Tensor

from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.featurisers import labelled_features
from cpc.evaluation.labels import Labelled, Labels, NoLabels, sample_frames
from cpc.evaluation.sampling import Budget, thin
from cpc.features.extraction import frames_of
from cpc.features.finite import require_finite
from cpc.features.naming import utterance_ids
from cpc.features.stamp import read_stamp, require_same_features, stamp
from cpc.modalities.source import Extractor, Source, Unreadable, open_source
from cpc.runtime.device import choose_device
from cpc.runtime.outputs import claim
from encoders.errors import InputError
from encoders.io.files import write_atomically, write_json
from encoders.kinds import Layer
from encoders.models.build import ModelOrRun, as_model, run_name
from encoders.models.storage import fingerprint, write_tensors

log = logging.getLogger(__name__)

UNITS_FILE, CENTRES_FILE, DESCRIPTION_FILE = "units.txt", "centres.safetensors", "units.json"
DEFAULT_UNITS, ITERATIONS = 50, 25
SAMPLE = Budget(items=10_000, frames=1_000_000, rows=100_000)


def write_units(
    run: ModelOrRun, config: ProbeConfig, out: Path, count: int | None, saved: Path | None, overwrite: bool
) -> dict[str, Any]:
    """Write every frame's unit, and give the description.

    The centres are fitted on the train split, unless the folder `saved` has them.
    """
    device, model = choose_device(config.device), as_model(run)
    source, centres = open_source(model, config.source, completes_splits=False), None
    layer = source.model.choose_layer(config.layer)
    if saved is not None:
        layer, centres = _read_centres(saved, fingerprint(model), config.layer and layer)
    claim(out, (UNITS_FILE, CENTRES_FILE, DESCRIPTION_FILE), overwrite)
    try:
        labels = Labels(source, config.label, config.segments)
        label, labelled = labels.name, labels.rows("none")
    except NoLabels:
        label, labelled = None, []
    fitting, extractor = _frames_to_fit(source), source.extractor("model", layer, "none", device)
    if centres is None:
        centres = fit_centres(source, fitting, extractor, count or DEFAULT_UNITS, device)

    lines, usage = {}, np.zeros(len(centres), int)
    ids = utterance_ids([recording.item for recording in source.recordings])
    for index, pieces in frames_of(source, source.recordings, extractor, device):
        try:
            units = np.concatenate([assign(piece.numpy(), centres) for piece in pieces])
        except Unreadable as error:
            log.warning("Skipped %s.", error.with_flags)
            continue
        lines[index] = f"{ids[index]}\t{','.join(map(str, units.tolist()))}\n".encode()
        usage += np.bincount(units, minlength=len(usage))
    facts = {"run": run_name(run), "units": len(centres), "items": len(lines), "frames": int(usage.sum())}
    facts |= {
        "used": int(np.count_nonzero(usage)),
        "perplexity": float(np.exp(stats.entropy(usage))),
        "usage": usage.tolist(),
    }

    (out / DESCRIPTION_FILE).unlink(missing_ok=True)
    write_atomically(out / UNITS_FILE, b"".join(lines[index] for index in sorted(lines)))
    write_tensors(out / CENTRES_FILE, {"centres": torch.from_numpy(centres)})
    result = stamp(fingerprint(model), layer, **facts, label=label, scores=None)
    write_json(out / DESCRIPTION_FILE, result)
    if labelled:
        result["scores"] = _scores(source, labelled, fitting, centres, layer, device)
        write_json(out / DESCRIPTION_FILE, result)
    return result


def fit_centres(
    source: Source, sample: list[Labelled], extractor: Extractor, count: int, device: torch.device
) -> np.ndarray:
    """Run k-means on the frames of a sample, and give the centres (count, dim)."""
    frames = _gather(source, sample, extractor, device)[0]
    if len(frames) < count:
        raise InputError(
            f"--units {count} needs as many frames, but there are {len(frames):,}. Lower it, or add data."
        )
    means = faiss.Kmeans(
        frames.shape[1],
        count,
        niter=ITERATIONS,
        seed=1,
        min_points_per_centroid=1,
        max_points_per_centroid=len(frames),
    )
    means.train(frames)
    return np.asarray(means.centroids)


def assign(frames: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give the number of each frame's nearest centre."""
    return np.asarray(faiss.knn(frames, centres, 1)[1][:, 0])


def agreement(units: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Measure how well units follow labels.

    Purity is the accuracy of naming each unit by its commonest label. NMI divides by the mean entropy.
    """
    numbers = [np.unique(each, return_inverse=True)[1] for each in (units, labels)]
    table = sparse.coo_matrix((np.ones(len(units), int), (numbers[0], numbers[1]))).tocsr()
    information = float(mutual_info_score(None, None, contingency=table))
    of_units, of_labels = (float(stats.entropy(np.bincount(each))) for each in numbers)
    return {
        "purity": float(table.max(axis=1).sum() / len(units)),
        "nmi": 2 * information / (of_units + of_labels) if of_labels else 0.0,
        "label_information": information / of_labels if of_labels else 0.0,
    }


def _read_centres(folder: Path, model: str, layer: Layer | None) -> tuple[Layer, np.ndarray]:
    facts = read_stamp(folder / DESCRIPTION_FILE, "centres")
    require_same_features(folder, facts, model, layer)
    try:
        return facts["layer"], safetensors.torch.load_file(folder / CENTRES_FILE)["centres"].clone().numpy()
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / CENTRES_FILE} is missing or damaged ({error}).") from error


def _frames_to_fit(source: Source) -> list[Labelled]:
    recordings = [r for r in source.recordings if r.split == "train"] or source.recordings
    chosen = np.sort(np.random.default_rng(0).permutation(len(recordings))[: SAMPLE.items])
    frames = ((recordings[index], source.frames(recordings[index])) for index in chosen)
    return _sample(source, [Labelled(r, np.arange(n, dtype=np.int32), np.zeros(n, bool)) for r, n in frames])


def _sample(source: Source, labelled: Sequence[Labelled]) -> list[Labelled]:
    return sample_frames(thin(source, labelled, SAMPLE), SAMPLE.rows)


def _gather(
    source: Source, sample: list[Labelled], extractor: Extractor, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """The frames, and their labels."""
    found = [
        (rows[""].copy(), sample[index].labels)
        for index, rows in labelled_features(source, sample, {"": extractor}, device)
    ]
    frames: Tensor = require_finite(torch.from_numpy(np.concatenate([rows for rows, _ in found])))
    return frames.numpy(), np.concatenate([labels for _, labels in found])


def _scores(
    source: Source,
    labelled: list[Labelled],
    fitting: list[Labelled],
    centres: np.ndarray,
    layer: Layer,
    device: torch.device,
) -> dict[str, Any]:
    """On held-out items, if any are labelled. The controls get centres of their own, fitted alike."""
    held_out = [each for each in labelled if each.recording.split != "train"]
    sample, scores = _sample(source, held_out or labelled), {}
    for name in ("model", "untrained", "input"):
        extractor = source.extractor(name, layer, "none", device)
        count = min(len(centres), sum(len(each.labels) for each in fitting))
        own = centres if name == "model" else fit_centres(source, fitting, extractor, count, device)
        frames, labels = _gather(source, sample, extractor, device)
        scores[name] = agreement(assign(frames, own), labels)
    scores["chance"] = {
        "purity": max(Counter(labels).values()) / len(labels),
        "nmi": 0.0,
        "label_information": 0.0,
    }
    return {"held_out": bool(held_out), "frames": len(labels), **scores}
