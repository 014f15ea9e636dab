"""Read a model folder's `config.json`. This needs no torch, so flags can take their defaults from it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from encoders.errors import InputError
from encoders.networks.catalogue import NetworkSpec
from encoders.spec import AudioSpec, ImageSpec, ModelSpec, SeriesSpec, TokenSpec

FORMAT_VERSION = 1
CONFIG_FILE, WEIGHTS_FILE, CARD_FILE = "config.json", "model.safetensors", "README.md"
START_FILE, SCORERS_FILE = "start.safetensors", "scorers.safetensors"
"""In a run of --init, the weights that it started from."""
_SECTIONS = {
    "audio": AudioSpec,
    "image": ImageSpec,
    "series": SeriesSpec,
    "text": TokenSpec,
    "network": NetworkSpec,
}


class NewerFormat(InputError):
    """A later release wrote this folder."""

    pass


def is_from_elsewhere(config: dict[str, Any]) -> bool:
    """Say whether transformers or timm wrote this `config.json`."""
    return "format_version" not in config and ("model_type" in config or "architecture" in config)


def foreign_config(folder: Path) -> dict[str, Any] | None:
    """Read a folder's `config.json` if transformers or timm wrote it, and else give None."""
    with suppress(OSError, ValueError, TypeError):
        if is_from_elsewhere(config := json.loads((folder / CONFIG_FILE).read_bytes())):
            return dict(config)
    return None


def read_config(folder: Path, name: str = CONFIG_FILE) -> dict[str, Any]:
    """Read `config.json`, and refuse it if it is damaged or too new."""
    path = folder / name
    if not path.is_file():
        cause = f"it has no {CONFIG_FILE}" if folder.exists() else "it does not exist"
        raise InputError(
            f"{folder} is no run folder: {cause}. Give the --out of a run, or a Hub id as owner/name."
        )
    try:
        config: dict[str, Any] = json.loads(path.read_bytes())
        if is_from_elsewhere(config):
            raise InputError(f"{folder} holds a model from elsewhere, but this needs a run of cpc-trainer.")
        version = int(config["format_version"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by cpc-trainer ({error!r}).") from error
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade cpc-trainer."
        )
    return config


def training_settings(run: Path | None) -> dict[str, Any]:
    """Give the settings that a run was trained with. A bare model, or none, has none."""
    return read_config(run).get("training", {}) if run is not None and (run / CONFIG_FILE).is_file() else {}


def read_spec(folder: Path) -> ModelSpec:
    """Read the description of the model in a folder."""
    config = read_config(folder)
    try:
        saved = config["model"]
        sections = {
            name: kind(**{key: tuple(v) if isinstance(v, list) else v for key, v in saved[name].items()})
            for name, kind in _SECTIONS.items()
            if name in saved or name == "network"
        }
        return ModelSpec(**saved | sections)
    except (InputError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / CONFIG_FILE} does not describe a model ({error!r}).") from error
