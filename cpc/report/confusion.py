"""A confusion matrix that fits on a page, however many classes there are."""

from typing import Any, NamedTuple

import numpy as np

MOST_CLASSES, MOST_MISTAKES = 42, 8


class Confusion(NamedTuple):
    """Holds the part of a confusion matrix that is shown."""

    names: list[str]
    counts: list[list[int]]
    """Rows are the true classes, and columns the guesses."""
    totals: list[int]
    """Of each row, guesses of the classes that are left out included."""
    left_out: int
    mistakes: list[tuple[str, str, int]]


def fit_to_page(confusion: dict[str, Any]) -> Confusion:
    """Keep the classes that are commonest in the test split, and list the commonest mistakes."""
    names, (truth, guess, count) = confusion["classes"], np.array(confusion["counts"]).T
    totals = np.bincount(truth, count, len(names)).astype(int)
    shown = sorted(np.argsort(-totals, kind="stable")[:MOST_CLASSES], key=lambda number: names[number])
    cells = {(a, b): int(n) for a, b, n in zip(truth, guess, count, strict=True)}
    wrong = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])
    return Confusion(
        [names[number] for number in shown],
        [[cells.get((row, column), 0) for column in shown] for row in shown],
        totals[shown].tolist(),
        len(names) - len(shown),
        [(names[a], names[b], cells[a, b]) for a, b in wrong[:MOST_MISTAKES]],
    )
