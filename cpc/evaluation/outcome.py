"""The one rule for "did pretraining help?", which the probe and the report put into their own words."""

from typing import Any, Literal, NamedTuple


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
