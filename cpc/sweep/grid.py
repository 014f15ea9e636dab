"""From the file of a sweep to its trials. Every setting is checked before the first one starts."""

import hashlib
import itertools
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from cpc.config.effects import without_effect
from cpc.config.files import as_settings, read_settings
from cpc.config.presets import preset_with
from cpc.evaluation.config import ProbeConfig
from cpc.modalities.settings import Settings
from cpc.runtime.settings import override
from encoders.errors import InputError, flag

MOST_TRIALS, LONGEST_NAME = 1000, 100


class Trial(NamedTuple):
    """This is one run of a sweep."""

    name: str
    """Its folder, within that of the sweep."""
    settings: Settings


class Sweep(NamedTuple):
    """Holds the trials, the settings of their probe, and warnings about settings that have no effect."""

    trials: list[Trial]
    probe: Settings
    warnings: list[str]


def read_sweep(path: Path, encoding: str | None = None) -> Sweep:
    """Read a sweep. Every combination gets its first seed before any gets its second."""
    shared = read_settings(path, encoding)
    grid, probe = (as_settings(shared.pop(name, {}), f"[{name}] in {path}") for name in ("grid", "probe"))
    if twice := sorted(shared.keys() & grid.keys()):
        raise InputError(f"{path} has {_key(twice[0])} both at the top and under [grid]. Keep one of them.")
    if own := [name for name in ("out", "resume", "overwrite") if name in shared or name in grid]:
        raise InputError(f"{path} must not have {own[0]}: a sweep places and resumes its runs itself.")
    given = [each.pop(name) for each in (shared, grid) for name in ("seeds", "seed") if name in each]
    if len(given) > 1:
        raise InputError(f"{path} names its seeds twice. Keep one line, such as seeds = [0, 1, 2].")
    seeds = [0] if not given else given[0] if isinstance(given[0], list) else None
    for name, values in (grid | {"seeds": seeds}).items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{_key(name)} in {path} must be a list of the values to try, such as [1, 2].")
        if repeated := [value for value in values if values.count(value) > 1]:
            raise InputError(f"{_key(name)} in {path} has {repeated[0]!r} twice.")
    assert seeds is not None
    if (count := math.prod(map(len, [seeds, *grid.values()]))) > MOST_TRIALS:
        raise InputError(f"{path} asks for {count:,} runs, and the limit is {MOST_TRIALS:,}. Split it.")

    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    warnings = [warning for point in points for warning in _checked(path, shared, point, seeds)]
    try:
        override(ProbeConfig(), probe)
    except InputError as error:
        raise InputError(f"[probe] in {path}: {error.with_flags}") from None
    trials = [
        Trial(f"{_folder_name(point)}/seed-{seed}".lstrip("/"), shared | point | {"seed": seed})
        for seed in seeds
        for point in points
    ]
    return Sweep(trials, probe, list(dict.fromkeys(warnings)))


def _checked(path: Path, shared: Settings, point: Settings, seeds: list[Any]) -> list[str]:
    settings = shared | point
    try:
        config = preset_with(settings.pop("preset", None), settings)
        for seed in seeds:
            override(config.model, {"seed": seed})
        if not config.source.data:
            raise InputError('It names no data. Add a line such as data = "recordings" at its top.')
    except InputError as error:
        where = "".join(f", {_key(name)} = {value!r}" for name, value in point.items())
        lists = [name for name, value in shared.items() if isinstance(value, list)]
        is_list = any(error.with_flags.startswith(f"{flag(name)} must be") for name in lists)
        hint = " To try several values, put them under [grid]." * is_list
        raise InputError(f"{path}{where}: {error.with_flags}{hint}") from None
    return list(without_effect(config, settings))


def _key(name: str) -> str:
    return name.replace("_", "-")


def _folder_name(point: Settings) -> str:
    """It depends on this point alone, so that a sweep can be given further values."""
    whole = ",".join(f"{_key(name)}={point[name]}" for name in sorted(point))
    plain = re.sub(r"[^\w.,=+-]+", "_", whole)[:LONGEST_NAME]
    return plain if plain == whole else f"{plain}-{hashlib.sha256(ascii(whole).encode()).hexdigest()[:8]}"
