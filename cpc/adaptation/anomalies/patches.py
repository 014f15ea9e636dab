"""Anomalous images, by how far their patches are from normal ones (Roth et al. 2022)."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch

from cpc.adaptation.anomalies.config import AnomalyConfig
from cpc.adaptation.anomalies.findings import Findings, alarm_threshold
from cpc.adaptation.anomalies.neighbours import Neighbours, Places, Scale
from cpc.data.recordings import Recording
from cpc.features.extraction import over_batches
from cpc.modalities.source import Source
from encoders.errors import InputError
from encoders.messages import counted

LEAST_IMAGES, MOST_IMAGES, MOST_PATCHES, SHOWN_IMAGES = 8, 500, 10_000, 12
# An image's score is the mean over this share of its patches, the worst ones.
WORST_SHARE = 0.02


def find_in_images(
    source: Source, normal_source: Source, normal: Sequence[Recording], config: AnomalyConfig
) -> Findings:
    """Score every image and each of its patches."""
    if config.seconds is not None or config.rate[1]:
        raise InputError("Images have no time. Leave out --seconds, and give --false-alarms as a share.")
    rng, groups = np.random.default_rng(0), {each.item.name: each.group for each in normal}
    numbers = {name: number for number, name in enumerate(dict.fromkeys(groups.values()))}
    if len(numbers) < 2 or len(normal) < LEAST_IMAGES:
        raise InputError(
            f"The normal data has {counted(len(normal), 'image')} in {counted(len(numbers), 'group')}, and "
            f"{LEAST_IMAGES} in 2 are needed. Give more with --normal."
        )

    def places(recording: Recording, patches: int) -> Places:
        group = numbers.get(groups.get(recording.item.name, ""), -1)
        return Places(np.full(patches, group), np.zeros(patches), np.ones(patches))

    def distances(recording: Recording, grid: np.ndarray) -> np.ndarray:
        x = grid.reshape(-1, grid.shape[2])
        return np.linalg.norm(known.residuals(x, places(recording, len(x))), axis=1).reshape(grid.shape[:2])

    sample = [normal[number] for number in np.sort(rng.permutation(len(normal))[:MOST_IMAGES])]
    bank = [
        (
            x := rng.permutation(grid.reshape(-1, grid.shape[2]))[: MOST_PATCHES // len(sample)].copy(),
            places(each, len(x)),
        )
        for each, grid in _grids(normal_source, sample)
    ]
    patches, where = zip(*bank, strict=True)
    known = Neighbours(np.concatenate(patches), Places(*map(np.concatenate, zip(*where, strict=True))))
    held_out = _worst(np.stack([distances(*each) for each in _grids(normal_source, sample)]))
    scale = Scale.of(held_out)
    threshold = alarm_threshold(scale(held_out), config, 0, lambda _: 0)
    read, maps = zip(
        *((each[0], distances(*each)) for each in _grids(source, source.recordings)), strict=True
    )
    order = np.argsort(-(scores := scale(_worst(np.stack(maps)))), kind="stable")
    names = pd.Series([read[number].item.name for number in order], dtype=object)
    ranked = pd.DataFrame({"path": names, "start": "", "end": "", "score": scores[order]})
    said = f"{counted(len(held_out), 'normal image')}"
    said += f", which give {counted(int((scale(held_out) > threshold).sum()), 'alarm')} when held out"
    pictures = [source.as_seen(read[number]) for number in order[:SHOWN_IMAGES]]
    maps_in_order = scale(np.stack(maps)[order]).astype(np.float32)
    return Findings(
        ranked.assign(alarm=ranked.score > threshold), threshold, said, None, maps_in_order, pictures
    )


def _grids(source: Source, recordings: Sequence[Recording]) -> Iterator[tuple[Recording, np.ndarray]]:
    def grids(images: dict[int, np.ndarray]) -> np.ndarray:
        return source.patch_features(source.collate(list(images.values()))[0]).numpy()

    has_any = False
    for number, grid in over_batches(source, recordings, source.read, grids, torch.device("cpu")):
        has_any = True
        yield recordings[number], grid
    if not has_any:
        raise InputError("No image can be read. Mend them.")


def _worst(maps: np.ndarray) -> np.ndarray:
    ordered = np.sort(maps.reshape(len(maps), -1), 1)
    return ordered[:, -max(1, round(WORST_SHARE * ordered.shape[1])) :].mean(1)
