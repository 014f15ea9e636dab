"""Detected events, in the formats of Audacity and Raven."""

from collections.abc import Sequence

from cpc.modalities.source import Event
from cpc.runtime.outputs import without_formula

RAVEN_COLUMNS = (
    "Selection",
    "View",
    "Channel",
    "Begin Time (s)",
    "End Time (s)",
    "Low Freq (Hz)",
    "High Freq (Hz)",
)


def audacity_labels(events: Sequence[Event]) -> str:
    """Write a label track, with each score behind its class."""
    return "".join(f"{start:.6f}\t{end:.6f}\t{text} ({score:.2f})\n" for start, end, text, score in events)


def raven_table(events: Sequence[Event], highest_hz: float) -> str:
    """Write a selection table whose selections span all frequencies."""
    rows = (
        f"{number}\tSpectrogram "
        f"1\t1\t{start:.6f}\t{end:.6f}\t0.0\t{highest_hz:.1f}\t{without_formula(text)}\t{score:.4f}\n"
        for number, (start, end, text, score) in enumerate(events, 1)
    )
    return "\t".join([*RAVEN_COLUMNS, "Annotation", "Score"]) + "\n" + "".join(rows)
