"""From a preset's name and some settings to a whole configuration."""

import logging
from typing import Any, get_args

from cpc.config.defaults import default_preset
from cpc.config.effects import without_effect
from cpc.config.files import completed
from cpc.config.training import LENGTHS, TEACHER_SETTINGS, RunConfig, TrainConfig, require_one_length
from cpc.data.config import DataConfig
from cpc.data.hugging_face import with_paths
from cpc.modalities.settings import Settings
from cpc.modalities.table import KINDS
from cpc.runtime.settings import flatten, override
from encoders.errors import InputError, as_arguments
from encoders.kinds import Kind
from encoders.models.description import foreign_config, read_config, read_spec
from encoders.models.hub import model_folder

log = logging.getLogger(__name__)


# What --objective masked changes in any preset.
_MASKED = {"context": "transformer", "context_dim": 128, "context_delay": 0, "directions": 1}
# With AdamW alone, the loss on speech stays at chance.
_MASKED |= {"horizon": 1, "first_step": 1, "transformer_rate": 2e-3, "muon_rate": 0.01}
_CELLS = {"context": "siblings", "directions": 1, "horizon": 1, "negatives": "batch"}
_CELLS |= {"cells": 2, "patch_size": None, "patch_stride": None}

PRESETS = {
    name: override(TrainConfig(), settings | {"kind": kind, "preset": name, "carve": "by-name"})
    for kind, row in KINDS.items()
    for name, settings in row.presets.items()
}


def make_config(preset: str | None = None, **settings: Any) -> TrainConfig:
    """Make the configuration of a run, from a preset with some of its settings replaced.

    The settings are named like the flags of `cpc train`: `batch_size` for --batch-size. Without a preset,
    `kind` and `minutes` pick one. Without a kind, it is detected from `data`. A setting that would have no
    effect is logged as a warning.

        config = cpc.make_config("speech-small", data="recordings", out="runs/speech", minutes=5)
    """
    config = preset_with(preset, with_paths(settings))
    # `train` can still be given a teacher.
    for warning in without_effect(config, (name for name in settings if name not in TEACHER_SETTINGS)):
        log.warning("%s", as_arguments(warning))
    return config


def preset_with(preset: str | None, settings: dict[str, Any], later: Settings | None = None) -> TrainConfig:
    """Do what `make_config` does, without its warnings.

    `later` are settings that the caller will apply itself. They only help to choose the preset.
    """
    require_one_length(name for name in LENGTHS if settings.get(name) not in (None, "None"))
    if settings.get("init") not in (None, "None"):
        inherited = _inherited(settings, with_recipe=preset is None)
        preset, settings = inherited.pop("preset", None) or preset, inherited | settings
    kind = settings.get("kind")
    if kind is not None and kind not in get_args(Kind):
        raise InputError(f"--kind must be one of {', '.join(get_args(Kind))}, not {kind!r}.")
    if preset in (None, "tokens-small") and kind in (None, "tokens") and settings.get("lexinvariant"):
        preset = "tokens-lexinvariant"
    if preset is None:
        source = override(DataConfig(), {k: v for k, v in settings.items() if k in flatten(DataConfig())})
        hinted = "series" if settings.get("signals") else "tokens" if settings.get("tokens") else None
        preset = default_preset(kind or hinted or _detected(source), given := settings | (later or {}))
        settings = settings | {"given": tuple(given)}
    if not isinstance(preset, str) or preset not in PRESETS:
        raise InputError(f"--preset must be one of {', '.join(PRESETS)}, not {preset!r}.")
    if kind not in (None, own := PRESETS[preset].model.kind):
        raise InputError(f"--preset {preset} is for {own} input, not {kind}. Try --preset {kind}-small.")
    implied = _MASKED | KINDS[own].masked if settings.get("objective") == "masked" else {}
    if settings.get("objective") == "cells":
        if "cells" not in KINDS[own].flags:
            raise InputError(f"--objective cells is not for {own} input.")
        implied = dict(_CELLS)
    if settings.get("objective", "multiscale") != "multiscale":  # The preset's share would be refused.
        implied = implied | {"slow_share": TrainConfig().objective.slow_share}
    return override(PRESETS[preset], implied | settings | {"kind": own})


def for_own_parts(config: TrainConfig) -> TrainConfig:
    """Move a configuration that named no preset to KIND-small, whose widths a user's modules may expect."""
    given, preset, small = config.run.given, config.run.preset, f"{config.model.kind}-small"
    if config.model.network.is_continued:
        return config
    if given is None or preset not in [size.preset for size in KINDS[config.model.kind].sizes]:
        return config
    usual = flatten(PRESETS[preset])
    own = {name: value for name, value in flatten(config).items() if name in given or value != usual[name]}
    return override(PRESETS[small], own)


def _detected(source: DataConfig) -> str:
    if not source.data:
        return "audio"
    from cpc.config.detect import detect_kind  # It imports pandas, which `--help` does not need.

    return detect_kind(source.data, source.reading)


def _inherited(settings: dict[str, Any], with_recipe: bool) -> dict[str, Any]:
    """The model of --init and, `with_recipe`, how it was trained."""
    run = override(
        RunConfig(), {name: settings[name] for name in ("init", "out", "resume") if name in settings}
    )
    assert run.init is not None
    # Once a run has begun, it no longer needs the one that it started from.
    source = run.begun or model_folder(run.init)
    if (config := foreign_config(source)) is not None:
        from encoders.pretrained.families import kind_of  # It imports torch, which `--help` does not need.

        kind = kind_of(str(run.init), config)
        if settings.get("kind", kind) != kind:
            raise InputError(f"--init {run.init} takes {kind} input, not {settings['kind']}.")
        own = KINDS[kind].continued | {"kind": kind, "encoder": "pretrained"}
        return own if with_recipe else own | {"preset": None}
    inherited, defaults = flatten(read_spec(source)), TrainConfig()
    if with_recipe:
        sections = (
            defaults.schedule,
            defaults.objective,
            defaults.augment,
            defaults.image_augment,
            defaults.series_augment,
        )
        if saved := read_config(source).get("training"):
            saved = completed(saved)
            inherited |= {name: saved[name] for section in sections for name in flatten(section)}
    return {name: value for name, value in inherited.items() if name not in ("seed", "minutes", "epochs")}
