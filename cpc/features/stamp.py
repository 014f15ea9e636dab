"""Which model and layer made the features that a folder stores."""

import json
from pathlib import Path
from typing import Any

from encoders.errors import InputError
from encoders.models.description import FORMAT_VERSION


def stamp(model: str, layer: str, **facts: Any) -> dict[str, Any]:
    """Give the start of every description of stored features. `model` is a fingerprint."""
    return {"format_version": FORMAT_VERSION, "model": model, "layer": layer, **facts}


def read_stamp(path: Path, what: str) -> dict[str, Any]:
    """Read a description of stored features, and refuse it if it is damaged or too new."""
    if not path.is_file():
        raise InputError(f"{path.parent} holds no {what}: it has no {path.name}.")
    try:
        facts: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = facts["format_version"] > FORMAT_VERSION
        _ = is_newer or (facts["model"], facts["layer"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by cpc-trainer ({error!r}).") from error
    if is_newer:
        raise InputError(f"{path} was written by a newer release. Upgrade cpc-trainer.")
    return facts


def require_same_features(folder: Path, facts: dict[str, Any], model: str, layer: str | None) -> None:
    """Refuse stored features that another model or layer made."""
    if facts["model"] != model:
        raise InputError(
            f"{folder} was made with another model, or with this run at another update. Give the run that "
            f"made it ({facts.get('run', 'unknown')}), or make it again."
        )
    if layer not in (None, facts["layer"]):
        raise InputError(f"{folder} was made with --layer {facts['layer']}, not {layer}. Leave --layer out.")
