"""The labelled rows of a probe, numbered and ordered by split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpc.data.splits import carve
from cpc.evaluation.label_sets import MAX_CLASSES, LabelSets
from cpc.evaluation.labels import Labelled
from encoders.errors import InputError
from encoders.kinds import SPLITS
from encoders.messages import some


@dataclass(frozen=True)
class ProbeTask:
    """Rows are ordered train, val, test."""

    labelled: list[Labelled]
    labels: Tensor
    """Class numbers. Those from `classes` on never occur in train."""
    names: list[str]
    classes: int
    sizes: list[int]
    is_of: Tensor | None = None
    """(rows, classes), if items have several labels. `labels` and `names` are then of whole cells."""

    @classmethod
    def of(cls, labelled: list[Labelled], sets: LabelSets | None = None) -> "ProbeTask":
        """Order the rows by split and number their classes."""
        parts = [[each for each in labelled if each.recording.split == split] for split in SPLITS]
        labelled = [each for part in parts for each in part]
        sizes = [sum(len(each.labels) for each in part) for part in parts]
        # Numbered in order of appearance, so that the training classes come first.
        numbers, names = pd.factorize(np.concatenate([each.labels for each in labelled]))
        labels = torch.from_numpy(numbers)
        if sets is not None:
            is_of = torch.from_numpy(sets.of(names))[labels]
            return cls(labelled, labels, list(names), len(sets.classes), sizes, is_of)
        classes = _check_classes(labels.split(sizes), list(names))
        return cls(labelled, labels, list(names), classes, sizes)

    @property
    def ranges(self) -> list[range]:
        """These are the rows of train, val and test."""
        return [range(end - size, end) for size, end in zip(self.sizes, np.cumsum(self.sizes), strict=True)]


def by_split(labelled: list[Labelled]) -> list[list[Labelled]]:
    """Divide the labelled items into train, val and test. A missing val is carved from train."""
    if not any(each.recording.split == "val" for each in labelled):
        carved = carve([each.recording for each in labelled], ["val"])
        labelled = [replace(each, recording=r) for each, r in zip(labelled, carved, strict=True)]
    parts = [[each for each in labelled if each.recording.split == split] for split in SPLITS]
    if empty := [split for split, part in zip(SPLITS, parts, strict=True) if not part]:
        raise InputError(
            f"Nothing labelled falls in {' or '.join(empty)}. The probe needs labelled groups in train, "
            "val and test: label more of them, or assign them in a split column."
        )
    return parts


def _check_classes(labels: Sequence[Tensor], names: list[str]) -> int:
    train, val, test = labels
    classes = int(train.max()) + 1
    if not 2 <= classes <= MAX_CLASSES:
        raise InputError(
            f"The probe needs 2 to {MAX_CLASSES:,} classes, but the training split has {classes:,}: "
            f"{some(names[:classes])}. Choose another --label."
        )
    for split, numbers in (("test", test), ("val", val)):
        if len(numbers) and numbers.min() >= classes:
            raise InputError(
                f"No class of the {split} split occurs in train, so there is nothing to score. "
                "--label must not be the column that separates the splits, nor the same as --group."
            )
    return classes
