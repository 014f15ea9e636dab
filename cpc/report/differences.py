"""Which runs are seeds of one setting, and in what the settings differ."""

import os
from collections.abc import Sequence
from pathlib import Path

from cpc.config.files import recorded_settings
from cpc.config.presets import PRESETS
from cpc.config.training import TEACHER_SETTINGS, RunConfig, TrainConfig
from cpc.modalities.settings import Settings
from cpc.report.runs import Run
from cpc.runtime.settings import flatten
from encoders.models.hub import is_hub_id

WITHOUT_EFFECT_ON_FEATURES = {*flatten(RunConfig()), "cache", "cache_dir"} - {"init", "preset", "accumulate"}
_PLAIN = TrainConfig()
_SECTIONS = (_PLAIN.model.audio, _PLAIN.model.image, _PLAIN.model.series, _PLAIN.model.text)
# Where a preset leaves one of these open, the data decides it.
_FROM_THE_DATA = {name for section in _SECTIONS for name in flatten(section)}
_FROM_THE_DATA |= {
    "window_seconds",
    "first_step",
    "negatives",
    "context_layers",
    "max_dilation",
    "upend",
    "axes",
}


def settings_of(run: Run) -> Settings:
    """Give all that decided a run's features, but its seed. A model with no history has no settings."""
    if "steps" not in run.settings:
        return {}
    own = recorded_settings(run.settings)
    left_out = {*WITHOUT_EFFECT_ON_FEATURES, "seed", "read_with", "knows_layouts"}
    left_out.discard("precision")  # A run may resume with another, but those are not seeds of one setting.
    left_out.update(() if own["teacher"] else TEACHER_SETTINGS)
    left_out.update(["steps"] if own["minutes"] or own["epochs"] else [])  # It follows from those.
    left_out.update([] if own["preset"] else ["preset"])  # The first release recorded none.
    return {name: value for name, value in own.items() if name not in left_out}


def as_seeds(runs: Sequence[Run], is_sound: Sequence[bool]) -> list[list[int]]:
    """Gather the numbers of the sound runs that differ in their seeds alone. Any other stands by itself."""
    gathered = dict[object, list[int]]()
    for number, run in enumerate(runs):
        own = settings_of(run)
        # A user's modules are not among the settings, so nothing shows that two runs had the same.
        is_known = is_sound[number] and own and "custom" not in (own["encoder"], own["context"])
        key = repr([own, run.settings.get("data_digest")]) if is_known else number
        is_repeat = any(runs[other].spec.seed == run.spec.seed for other in gathered.get(key, ()))
        gathered.setdefault(number if is_repeat else key, []).append(number)
    return list(gathered.values())


def differing(settings: Sequence[Settings]) -> list[str]:
    """Name the settings in which runs differ, but not those that merely follow from their presets."""

    def differs(name: str, among: Sequence[Settings]) -> bool:
        return len({repr(each[name]) for each in among if name in each}) > 1

    presets = {name: flatten(PRESETS[name]) for each in settings if (name := each.get("preset")) in PRESETS}
    families = [[each for each in settings if each.get("preset") == name] for name in presets]

    def follows_its_preset(name: str, own: Settings) -> bool:
        if own.get("preset") not in presets or name == "preset":
            return False
        usual = presets[own["preset"]][name]
        is_open = name in _FROM_THE_DATA and usual in (None, (), "auto")
        return is_open or own[name] == (list(usual) if isinstance(usual, tuple) else usual)

    return [
        name
        for name in dict.fromkeys(name for each in settings for name in each)
        if differs(name, settings)
        and (
            any(differs(name, family) for family in families)
            or not all(follows_its_preset(name, each) for each in settings if name in each)
        )
    ]


def shown(name: str, settings: Sequence[Settings]) -> list[str]:
    """Put each run's value of a setting into words. Paths lose the folders that they all share."""
    values = [each.get(name, "") for each in settings]
    lists = [value if isinstance(value, list) else [value] for value in values]
    paths = [each for own in lists for each in own if isinstance(each, str) and Path(each).is_absolute()]
    short = dict(zip(paths, short_names(paths), strict=True))
    return [" ".join(short.get(each, str(each)) for each in own) if own else "None" for own in lists]


def short_names(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """Give the shortest ends of these paths that tell them apart. An id on the Hub stays whole."""
    parts = [Path(path).resolve().parts for path in paths]
    depth = 1
    while len({each[-depth:] for each in parts}) < len(set(parts)):
        depth += 1
    return [
        name if is_hub_id(name := Path(path).as_posix()) else os.fspath(Path(*each[-depth:]))
        for path, each in zip(paths, parts, strict=True)
    ]
