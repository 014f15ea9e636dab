"""What a search for anomalies gives, and the threshold of an alarm."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cpc.adaptation.anomalies.config import AnomalyConfig

log = logging.getLogger(__name__)


class Findings(NamedTuple):
    """Holds the result of `cpc anomalies`."""

    ranked: pd.DataFrame
    """It has a row for each stretch or image, with the worst first."""
    threshold: float
    normal: str
    """It says how much normal data chose the threshold, and how many alarms that data gives."""
    windows: pd.DataFrame | None = None
    """It has the score of every window, for data with time."""
    maps: np.ndarray | None = None
    """For images, it has each patch's score, as (images, rows, cols) in the order of `ranked`."""
    pictures: Sequence[Any] = ()
    """These are the worst images, as the model saw them."""


def alarm_threshold(
    scores: np.ndarray, config: AnomalyConfig, seconds: float, stretches: Callable[[float], int]
) -> float:
    """Find the lowest score that held-out normal data of so many seconds passes no more often than asked.

    `stretches` counts its alarms under a threshold.
    """
    rate, period = config.rate
    allowed, falling = rate * (seconds / period if period else len(scores)), np.sort(scores)[::-1]
    if allowed < 1:
        log.warning(
            "The normal data is too little to show a rate as low as --false-alarms %s, so the threshold is "
            "its highest score, and there may be more alarms. Give more with --normal.",
            config.false_alarms,
        )
    if period is None:
        return float(falling[int(allowed)])
    # Far down, stretches join and so become fewer again. The search stops where they first are too many.
    ranks = np.unique(np.geomspace(1, len(falling) // 2 + 1, 200).astype(int)) - 1
    beyond = next((n for n, rank in enumerate(ranks) if stretches(falling[rank]) > allowed), len(ranks))
    return float(falling[ranks[beyond - 1]])
