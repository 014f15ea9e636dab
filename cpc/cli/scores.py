"""A predictor's scores against true labels, in words."""

from collections.abc import Mapping
from typing import Any

from cpc.evaluation.wording import describe_precisions
from encoders.messages import counted


def describe_scores(scores: Mapping[str, Any], unit: str) -> list[str]:
    """Give a line for each kind of score. `unit` names what was answered, such as items."""
    lines = []
    if "error" in scores:
        lines.append(
            f"Over {scores['rows']:,} {unit}: mean absolute error {scores['error']:.4g}; the intervals cover "
            f"{scores['coverage']:.0%}"
        )
    if "accuracy" in scores:
        low, high = scores["interval"]
        lines.append(
            f"Over {scores['rows']:,} {unit}: accuracy {scores['accuracy']:.1%} (95% interval {low:.1%} to "
            f"{high:.1%}), balanced {scores['balanced_accuracy']:.1%}"
        )
    if scores.get("called_unknown"):
        lines.append(
            f"That is for the likeliest class, but {scores['called_unknown']:.1%} were called unknown"
        )
    if scores.get("other_rows"):
        lines.append(
            f"Of {scores['other_rows']:,} {unit} with other labels, {scores['others_called_unknown']:.1%} "
            "were called unknown"
        )
    if scores.get("average_precision"):
        lines.append(f"Over the {unit}: mean {describe_precisions(scores['average_precision'])}")
    return lines + (describe_events(scores["events"]) if "events" in scores else [])


def describe_events(scores: Mapping[str, Any]) -> list[str]:
    """Say how well events agree with the marks."""
    lines = [
        f"{counted(scores['events'], 'event')} for {counted(scores['marks'], 'true one')}: precision "
        f"{scores['precision']:.2f}, recall {scores['recall']:.2f}, F1 {scores['f1']:.2f}, "
        f"{scores['false_alarms_an_hour']:,.1f} false alarms an hour"
    ]
    if scores["frame_accuracy"] is not None:
        lines.append(
            f"Frame accuracy {scores['frame_accuracy']:.1%}: so much of the marked time got its class"
        )
    return lines
