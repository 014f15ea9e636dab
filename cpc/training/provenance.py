"""Which other models a run has learned from, for its model card."""

from pathlib import Path

from encoders.models.base import Model
from encoders.models.description import training_settings
from encoders.models.hub import is_hub_id


def recorded_name(name: str) -> str:
    """Give a model's id on the Hub, or else its absolute path."""
    return name if is_hub_id(name) else str(Path(name).expanduser().absolute())


def public_name(recorded: str) -> str:
    """Leave out the folders of this machine."""
    return Path(recorded).name if Path(recorded).is_absolute() else recorded


def built_on(run: Path | None) -> list[str]:
    """List the models that a run has learned from."""
    return list(training_settings(run).get("built_on", ()))


def credits_of(model: Model, name: str) -> list[str]:
    """List a model with its licence, after those that it has learned from itself."""
    own = f"{public_name(recorded_name(name))} (licence: {model.licence or 'not stated'})"
    return [*built_on(model.origin), own]
