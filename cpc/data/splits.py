"""Complete the train, val and test splits. Pretraining and the probe both call this, so they agree."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cpc.data.carving import Roots, carving_roots, places_by_name
from cpc.data.compact import Picked
from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus
from cpc.data.recordings import Recording, Recordings
from encoders.errors import InputError
from encoders.kinds import SPLITS, Split
from encoders.models.sequence import SequenceModel

# Not --seed: runs with different seeds must be tested on the same recordings.
SPLIT_SEED = 0
MAX_HELD_OUT_GROUPS = 2000
# Of the groups by name, or of the time from its end backwards.
SHARES: dict[Split, float] = {"test": 0.2, "val": 0.1}
GAP_SHARE, BLOCK_SAMPLES, MOST_BLOCKS = 0.01, 128, 10


def with_test_named(recordings: Sequence[Recording]) -> list[Recording]:
    """Make val the test split, if there are only train and val."""
    if {recording.split for recording in recordings} != {"train", "val"}:
        return list(recordings)
    return [replace(r, split="test") if r.split == "val" else r for r in recordings]


def complete_splits(recordings: Sequence[Recording], roots: Roots | None = None) -> Recordings:
    """Carve what is missing out of train, in whole groups, for as long as one group remains for train.

    With `roots`, groups are chosen by name, and else evenly.
    """
    recordings = Recordings.of(recordings)
    present = {split for split in SPLITS if recordings.is_in(split).any()}
    if "train" not in present:
        raise InputError(
            f"The data has no train split, only {' and '.join(sorted(present))}. "
            "Add one, or remove the split names to have them drawn."
        )
    if "test" not in present and "val" in present:
        return carve(recordings.moved(recordings.is_in("val"), "test"), ["val"], roots)
    if present == {"train"} and np.count_nonzero(np.bincount(recordings.groups)) < 3:
        return recordings
    return carve(recordings, [split for split in SHARES if split not in present], roots)


def draw_splits(corpus: Corpus, config: DataConfig, model: SequenceModel, by_time: bool) -> Recordings:
    """Complete the splits. With `by_time`, too few groups are split along their length instead."""
    recordings = complete_splits(corpus.recordings, carving_roots(config, model))
    return Recordings.of(split_by_time(recordings, 2 * model.geometry.min_samples)) if by_time else recordings


def carve(recordings: Sequence[Recording], splits: Sequence[Split], roots: Roots | None = None) -> Recordings:
    """Move some of the training groups to each of the `splits`."""
    recordings = Recordings.of(recordings)
    is_train = recordings.is_in("train")
    groups, own = np.unique(recordings.groups[is_train], return_inverse=True)
    lengths, is_left = np.bincount(own, recordings.lengths[is_train]), np.ones(len(groups), bool)
    places = (
        places_by_name(Picked(recordings.group_names, groups), roots)
        if splits and roots is not None
        else None
    )
    for split in splits:
        # A group that is most of the audio stays in train.
        free = np.flatnonzero(is_left & (2 * lengths <= lengths[is_left].sum()))
        if (most := min(len(free), int(is_left.sum()) - 1, MAX_HELD_OUT_GROUPS)) > 0:
            chosen = free[
                _evenly(len(free), split, most) if places is None else _by_name(places[free], split, most)
            ]
            is_left[chosen] = False
            recordings = recordings.moved(is_train & np.isin(recordings.groups, groups[chosen]), split)
    return recordings


def _evenly(groups: int, split: Split, most: int) -> np.ndarray:
    """A tenth of them. A small set gives a fifth to test, up to 50 groups."""
    wanted = max(groups / 10, min(groups / 5, 50) if split == "test" else 0)
    count = min(max(1, round(wanted)), most)
    # One from each stretch of the sorted names spreads them over the folders, without reading a label.
    edges = np.arange(count + 1) * groups // count
    return np.random.default_rng(SPLIT_SEED).integers(edges[:-1], edges[1:])


def _by_name(places: np.ndarray, split: Split, most: int) -> np.ndarray:
    """Test lies at one end of the places and val at the other. Only very few groups need that corrected."""
    places = places if split == "test" else 1 - places
    least = 2 if split == "test" and len(places) > 5 else 1
    count = np.clip((places < SHARES[split]).sum(), least, max(least, len(places) // 2))
    return np.argsort(places, kind="stable")[: min(count, most)]


def hold_out_endings(recordings: Sequence[Recording], min_samples: int) -> list[Recording]:
    """Make the last tenth of each training recording val, for data with too few groups to spare one."""
    result = []
    for recording in recordings:
        tail = max(recording.length // 10, min_samples)
        head = recording.length - tail
        if recording.split == "train" and head >= tail:
            result.append(replace(recording, length=head))
            result.append(replace(recording, start=recording.start + head, length=tail, split="val"))
        else:
            result.append(recording)
    return result


def split_by_time(recordings: Sequence[Recording], least: int) -> list[Recording]:
    """Take the missing splits from the end of each group, after a gap, if no group can be spared.

    `least` is the shortest stretch worth keeping, and the shortest gap.
    """
    missing = [split for split in SHARES if all(recording.split != split for recording in recordings)]
    by_group: dict[str, list[Recording]] = {}
    for recording in recordings:
        if missing and recording.split == "train":
            by_group.setdefault(recording.group, []).append(recording)
    result = [recording for recording in recordings if not missing or recording.split != "train"]
    for own in by_group.values():
        total = stop = sum(recording.length for recording in own)
        gap, later = max(least, round(GAP_SHARE * total)), []
        for split in missing:
            size = max(least, round(SHARES[split] * total))
            if 2 * (stop - size - gap) < total:
                break
            # Each block of the test is a group, or no interval could be given.
            blocks = min(max(size // max(BLOCK_SAMPLES, least), 1), MOST_BLOCKS) if split == "test" else 1
            for block, (start, end) in enumerate(
                pairwise(np.linspace(stop - size, stop, blocks + 1).astype(int).tolist())
            ):
                later += [
                    replace(r, split=split, group=f"{r.group}:{split}-{block}")
                    for r in _between(own, start, end, least)
                ]
            stop -= size + gap
        result += [*_between(own, 0, stop, least), *later]
    return result


def _between(recordings: Sequence[Recording], start: int, end: int, least: int) -> Iterator[Recording]:
    """That stretch of the recordings end to end."""
    offset = 0
    for recording in recordings:
        first, stop = max(start - offset, 0), min(end - offset, recording.length)
        if stop - first >= min(least, recording.length):
            yield replace(recording, start=recording.start + first, length=stop - first)
        offset += recording.length
