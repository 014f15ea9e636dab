"""Which data and labels a report uses when its flags do not say."""

from typing import Any

from cpc.evaluation.config import ProbeConfig
from cpc.report.runs import Run
from cpc.runtime.settings import flatten, override

LABELLING = ("label", "segments", "layer", "pool", "folds")
SPLITTING = ("data", "group", "train_split", "test_split")
SOLVING = ("solver", "sgd_steps", "max_frames")
WITHOUT_EFFECT = {"device", "cache", "cache_dir"}


def resolve(asked: ProbeConfig, run: Run) -> ProbeConfig:
    """Complete the settings. Flags win over the run's probe.json, and that over how the run was trained."""
    given, saved = _given(asked), run.saved_probe()
    known = {name: run.settings.get(name) for name in (*SPLITTING, "cache", "cache_dir")}
    known |= {name: run.settings.get(f"probe_{name}") for name in LABELLING}
    if saved is not None:
        known |= {name: _as_asked(saved).get(name) for name in (*SPLITTING, *LABELLING)}
        # Ridge follows from the labels, and no flag names it.
        if given.keys() <= WITHOUT_EFFECT and saved["protocol"]["solver"] != "ridge":
            known |= {name: saved["protocol"].get(name) for name in SOLVING}
    # What described other data or other labels would not fit these.
    stale = (
        (*SPLITTING, *LABELLING)
        if "data" in given
        else LABELLING
        if {"label", "segments"} & given.keys()
        else ()
    )
    return override(asked, {k: v for k, v in known.items() if v is not None and k not in stale} | given)


def saved_scores_apply(asked: ProbeConfig, results: list[dict[str, Any] | None]) -> bool:
    """Say whether saved scores serve: no flag asks for another probe, and all runs were probed alike."""
    if None in results or _given(asked).keys() - WITHOUT_EFFECT:
        return False
    protocols = [
        [_as_asked(each).get(name) for name in (*SPLITTING, *LABELLING, "max_frames", "solver")]
        for each in results
        if each
    ]
    return all(protocol == protocols[0] for protocol in protocols)


def _given(asked: ProbeConfig) -> dict[str, Any]:
    defaults = flatten(ProbeConfig())
    return {name: value for name, value in flatten(asked).items() if value != defaults[name]}


def _as_asked(result: dict[str, Any]) -> dict[str, Any]:
    """A layer or a pooling that validation chose was not asked for."""
    return result["protocol"] | result["protocol"].get("asked", {})
