"""Settings from a file: one that a user wrote, or the `config.json` of a run."""

import json
import tomllib
from pathlib import Path
from typing import Any

from cpc.config.training import TrainConfig
from cpc.modalities.settings import Settings
from cpc.runtime.settings import flatten
from encoders.errors import InputError
from encoders.io.names import column_name
from encoders.io.text import read_text
from encoders.models.description import CONFIG_FILE, read_config

# A run finds these out for itself, or they belong to the command that started it.
_NOT_REPEATED = ("out", "resume", "overwrite", "given", "vocabulary", "teacher_digest", "built_on")
# What the first release did, which had no settings for it.
FIRST_RELEASE = {"carve": "evenly", "knows_layouts": False}


def read_settings(path: Path, encoding: str | None = None) -> Settings:
    """Read TOML or JSON whose keys are named like flags."""
    text = read_text(path, encoding)
    try:
        settings = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML or JSON: {error}.") from None
    return as_settings(settings, str(path))


def as_settings(table: Any, where: str) -> Settings:
    """Spell the keys of a table as the names of settings."""
    if not isinstance(table, dict):
        raise InputError(f"{where} must map names of flags to values.")
    return {column_name(name.lstrip("-")): value for name, value in table.items()}


def is_of_a_run(settings: Settings) -> bool:
    """Say whether these were read from a run's own description."""
    return "format_version" in settings


def completed(training: Settings) -> Settings:
    """Complete what a run has recorded. A setting that its release lacked was at its plain default."""
    return json.loads(json.dumps(flatten(TrainConfig()))) | FIRST_RELEASE | training


def recorded_settings(training: Settings) -> Settings:
    """Give those of a run's settings that another run could share."""
    own = completed(training)
    return {name: own[name] for name in flatten(TrainConfig()) if name not in _NOT_REPEATED}


def settings_to_repeat(path: Path) -> Settings:
    """Give the settings that train the run of this `config.json` again, for as many updates as it made."""
    if not isinstance(training := read_config(path.parent, path.name).get("training"), dict):
        raise InputError(f"{path} describes a model, but not its training. Give the {CONFIG_FILE} of a run.")
    settings = recorded_settings(training) | {"minutes": None, "epochs": None}
    return settings | {"preset": settings["preset"] or f"{settings['kind']}-small"}
