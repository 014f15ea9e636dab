"""Set rows of features side by side, and say which to use. The probe, fewshot and adapt all ask here."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cpc.evaluation.intervals import accuracy_interval, balanced_accuracy, difference_interval, macro_f1
from cpc.evaluation.wording import JOINED, START, title
from cpc.modalities.source import Source
from cpc.modalities.table import modality_of

# On equal scores, the row that costs least to have comes first.
_CHEAPEST_FIRST = ("input", "classic", "untrained", START)
_REFERENCES = ("chance", "scratch")


def comparison_terms(source: Source) -> dict[str, str]:
    """Give the words that a result needs for this kind of input."""
    return {
        "classic": modality_of(source.model.spec.kind).classic.title,
        "speed_unit": source.speed_unit,
        "time_unit": source.time_unit,
    }


def accuracy_row(guesses: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """Score one row's guesses."""
    hits = guesses == truth
    return {
        "accuracy": float(hits.mean()),
        "interval": list(accuracy_interval(hits, groups)),
        "balanced_accuracy": balanced_accuracy(hits, truth),
        "macro_f1": macro_f1(guesses, truth),
    }


def gain(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """Give the paired difference of two rows' hits, its interval, and whether that lies above zero."""
    low, high = difference_interval(first, second, groups)
    return {"difference": float(first.mean() - second.mean()), "interval": [low, high], "above": low > 0}


def accuracy_verdict(
    hits: Mapping[str, np.ndarray], groups: np.ndarray, protocol: Mapping[str, Any]
) -> dict[str, Any]:
    """Give `verdict` for rows of hits on the same items."""
    scores = {name: float(each.mean()) for name, each in hits.items()}
    return verdict(scores, lambda a, b: gain(hits[a], hits[b], groups)["above"], protocol, "{:.1%}".format)


def verdict(
    scores: Mapping[str, float],
    is_above: Callable[[str, str], bool],
    protocol: Mapping[str, Any],
    show: Callable[[float], str],
) -> dict[str, Any]:
    """Choose the row to use, and put that into words. A higher score is better.

    It is the best one, except that a joined row must be shown to beat both its parts, unless a predictor
    uses it. `is_above` says whether one row is shown to beat another. `use` is None if nothing is shown to
    beat chance.
    """
    rows = [name for name in scores if name not in _REFERENCES]
    rows = [
        n
        for n in rows
        if not n.startswith(JOINED)
        or n == protocol.get("row")
        or (is_above(n, "model") and is_above(n, n.removeprefix(JOINED)))
    ]
    rows.sort(key=lambda name: name not in _CHEAPEST_FIRST)
    best = max(rows, key=scores.__getitem__)
    tied = [name for name in rows if name != best and not is_above(best, name)]
    own = "tuned" if scores.get("tuned", -math.inf) > scores["model"] else "model"

    def said(name: str) -> str:
        return f"{title(name, protocol)} ({show(scores[name])})"

    if "chance" in scores and not is_above(best, "chance"):
        headline, use = "Nothing here is shown to beat guessing.", None
        reason = (
            f"The best is {said(best)}, and guessing gives {show(scores['chance'])}. Label more groups, "
            "or check the labels."
        )
    elif (use := best) == own:
        others = [name for name in rows if name not in ("model", "tuned")]
        second = max([name for name in others if name in tied] or others, key=scores.__getitem__)
        if second in tied:
            headline = f"{_capital(title(own, protocol))} is not shown to beat {title(second, protocol)}."
            reason = (
                f"It scores {show(scores[own])} against {show(scores[second])}, which this test cannot "
                "tell apart. Use either."
            )
        else:
            headline = f"Use {title(own, protocol)}."
            reason = f"It scores {show(scores[own])}, and the next best is {said(second)}."
    else:
        alone = (
            f" and not {title(own, protocol)} alone"
            if best.startswith(JOINED)
            else f", not {title(own, protocol)}"
        )
        headline = f"Use {title(best, protocol)}{alone}."
        reason = f"That scores {show(scores[best])} against {show(scores[own])}"
        reason += ", though this test cannot tell the two apart." if own in tied else "."
    return {"use": use, "tied": tied, "headline": headline, "reason": reason, "text": f"{headline} {reason}"}


def _capital(text: str) -> str:
    return "This" + text[4:] if text.startswith("this ") else text
