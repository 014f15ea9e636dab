"""How well surprise finds the postural transitions of unseen subjects, beside a simple baseline."""

from pathlib import Path

import benchmarking  # noqa: F401
import numpy as np
import torch
import tyro
from sklearn.metrics import average_precision_score, roc_auc_score

import cpc
import encoders
from encoders.models.series import SeriesModel

FIRST_TRANSITION = 6


def level_changes(model: SeriesModel, x: np.ndarray, steps: range) -> np.ndarray:
    """The error of predicting that the standardised signals' means stay as they were."""
    levels = model.encoder.frames(torch.from_numpy(x)[None].float())[0][0].mean(2).numpy()
    earlier = (levels[(np.arange(len(levels)) - step).clip(0)] for step in steps)
    return np.mean([np.linalg.norm(levels - each, axis=1) for each in earlier], 0)


def main(run: Path, data: Path) -> None:
    """Each labelled frame is scored on its own, with no smoothing.

    Args:
        run: A run of series-small on har.
        data: The folder har/continuous/test.
    """
    model, rows = encoders.load(run), []
    assert isinstance(model, SeriesModel)
    first = model.geometry.first_disjoint_step
    steps = range(first, first + cpc.make_config("series-small").objective.horizon)
    for path in sorted((data / "signals").glob("*.npy")):
        surprise = cpc.surprise(run, path).numpy()
        labels = np.load(data / "labels" / path.name)[
            model.geometry.centres(np.arange(len(surprise))).astype(int)
        ]
        rows.append(
            np.column_stack([labels, surprise, level_changes(model, np.load(path), steps)])[labels >= 0]
        )
    labels, *scores = np.vstack(rows).T
    truth = labels >= FIRST_TRANSITION
    print(f"{truth.mean():.1%} of {len(truth):,} frames are transitions.")
    for name, each in zip(("Surprise", "Change of level"), scores, strict=True):
        print(
            f"{name}: ROC AUC {roc_auc_score(truth, each):.3f}, AP {average_precision_score(truth, each):.3f}"
        )


if __name__ == "__main__":
    tyro.cli(main)
