"""Apply a predictor to data."""

import logging
from pathlib import Path
from typing import Any

from cpc.adaptation.predictions import Predictions, answer
from cpc.adaptation.predictor_parts import Parts
from cpc.adaptation.truth import compare_with_truth
from cpc.adaptation.windows import window_of
from cpc.data.config import DataConfig
from cpc.evaluation.labels import Labels
from cpc.modalities.source import open_source
from cpc.runtime.device import choose_device
from encoders.errors import InputError

log = logging.getLogger(__name__)

TELLING_ROWS, MOSTLY = 10, 0.8


def apply(parts: Parts, data: DataConfig, seconds: float | None, coverage: float, device: str) -> Predictions:
    """Answer for every item of the data, or for every window along it."""
    require_coverage(coverage)
    chosen, source = choose_device(device), open_source(parts.backbone.model, data, completes_splits=False)
    window = parts.window if seconds is None else window_of(source, seconds)
    longest = max(source.recordings, key=lambda recording: recording.length)
    if window is None and parts.lengths and (excess := parts.too_long(longest.length)):
        usual = parts.lengths[0] / source.model.sample_rate
        log.warning("%s %s. To find events along it, give --seconds %.3g.", longest.item.name, excess, usual)
    found = answer(parts, source, source.recordings, window, chosen, coverage)
    if len(found.rows) >= TELLING_ROWS and (share := (found.novelties > 1).mean()) > MOSTLY:
        log.warning(
            "%s of the input is unlike every class, and is called unknown. If it is of the classes but was "
            "recorded in another way, add labels from it, or run cpc adapt again with --keep 1.",
            f"{share:.0%}",
        )
    return found


def require_coverage(coverage: float) -> None:
    """Refuse what is no share."""
    if not 0 < coverage < 1:
        raise InputError(f"--coverage must lie between 0 and 1, such as 0.9; not {coverage:g}.")


def scores_of(
    found: Predictions, segments: Path | None, label: str | None, threshold: float | None
) -> dict[str, Any] | None:
    """Score against the labels that were asked for, or else those of the predictor's own column, if any."""
    source, column = found.source, found.parts.label
    if segments and not source.has_time:
        raise InputError("--segments scores classes in time, which this predictor does not give.")
    # A folder's name need not be a class.
    has_own = column != "folder" and any(column in each.item.columns for each in found.recordings)
    if not (segments or label or has_own):
        return None
    scores = compare_with_truth(
        found, Labels(source, label or (None if segments else column), segments), threshold
    )
    return scores if scores or segments or label else None
