"""Which other models a run has learned from, for its model card."""

from pathlib import Path

from cpc.config.training import TrainConfig
from cpc.training.checkpoints import run_to_resume
from cpc.training.warm_start import starting_run
from encoders.models.base import Model
from encoders.models.description import training_settings
from encoders.models.hub import is_hub_id, licence_in


def recorded_name(name: str) -> str:
    """Give a model's id on the Hub, or else its absolute path."""
    return name if is_hub_id(name) else str(Path(name).expanduser().absolute())


def public_name(recorded: str) -> str:
    """Leave out the folders of this machine."""
    return Path(recorded).name if Path(recorded).is_absolute() else recorded


def credit(name: str, licence: str | None) -> str:
    """Name a model with its licence."""
    return f"{public_name(recorded_name(name))} (licence: {licence or 'not stated'})"


def built_on(run: Path | None) -> list[str]:
    """List the models that a run has learned from."""
    return list(training_settings(run).get("built_on", ()))


def credits_of(model: Model, name: str) -> list[str]:
    """List a model, after those that it has learned from."""
    return [*(built_on(model.origin) or model.built_on), credit(name, model.licence)]


def all_credits(config: TrainConfig, teacher: Model | None) -> list[str]:
    """List the models that a run learns from, and those that they have learned from."""
    run, found = config.run, list(config.transfer.built_on)
    if out := run_to_resume(run):  # They may have moved since, and are still the same.
        return built_on(out)
    if run.init and not config.model.network.is_continued:
        found += built_on(folder := starting_run(run.init))
        if licence := licence_in(folder):  # Else it is the user's own.
            found.append(credit(run.init.as_posix(), licence))
    if teacher is not None:
        found += credits_of(teacher, str(config.transfer.teacher))
    return list(dict.fromkeys(found))
