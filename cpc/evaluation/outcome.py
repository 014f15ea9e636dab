"""The one rule for "did pretraining help?". What to use instead is for comparison.py to say."""

from typing import Any, Literal, NamedTuple

from cpc.evaluation.wording import START


class Outcome(NamedTuple):
    """Says whether pretraining helped."""

    helped: Literal["yes", "maybe", "no"]
    unbeaten: list[str]
    """The controls that keep it from a better answer."""


def outcome_of(gains: dict[str, dict[str, Any]]) -> Outcome:
    """Judge the gains over the controls: all must be above zero, and so must their intervals."""
    if level := [name for name, gain in gains.items() if gain["difference"] <= 0]:
        return Outcome("no", level)
    unproven = [name for name, gain in gains.items() if not gain["above"]]
    return Outcome("maybe" if unproven else "yes", unproven)


def against_controls(gains: dict[str, dict[str, Any]]) -> str:
    """Say how the features did against the controls. That alone does not make them worth using."""
    helped, unbeaten = outcome_of(gains)
    if helped == "no":
        return f"Pretraining did not help: the score is not above {' or '.join(unbeaten)}."
    if helped == "maybe":
        return (
            f"Pretraining may have helped, but the interval of the gain over {' and '.join(unbeaten)} "
            "includes zero."
        )
    start = f"{START}, " if START in gains else ""
    return f"Pretraining taught it something: the score is above {start}untrained, input and chance."
