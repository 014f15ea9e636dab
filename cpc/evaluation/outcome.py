"""The one rule for "did pretraining help?", which the probe and the report put into their own words."""

from typing import Any, Literal, NamedTuple


class Outcome(NamedTuple):
    helped: Literal["yes", "maybe", "no"]
    unbeaten: list[str]
    """The controls that keep it from a better answer."""


def outcome_of(gains: dict[str, dict[str, Any]]) -> Outcome:
    if level := [name for name, gain in gains.items() if gain["difference"] <= 0]:
        return Outcome("no", level)
    unproven = [name for name, gain in gains.items() if not gain["above"]]
    return Outcome("maybe" if unproven else "yes", unproven)
