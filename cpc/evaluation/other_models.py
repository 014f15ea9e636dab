"""The models of --against."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cpc.evaluation.wording import NAME_WITH_CHOICES
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.build import KeepsItsSize, ModelOrRun, as_model, run_name

# The rows that every comparison has. A further one goes by its model's name.
OWN_ROWS = ("model", "tuned", "scratch", "untrained", "input", "classic", "chance")


class OtherModel(NamedTuple):
    """Holds a model to compare with, and its layer and pooling if those were given."""

    model: Model
    layer: Layer | None
    pool: str | None


def take_against(settings: dict[str, Any]) -> list[ModelOrRun]:
    """Take `against` out of a Python call's settings, since it may hold loaded models."""
    given = settings.pop("against", ())
    return list(given) if isinstance(given, list | tuple) else [given]


def open_models(
    run: ModelOrRun, against: Sequence[ModelOrRun], image_size: int | None
) -> tuple[Model, dict[str, OtherModel]]:
    """Load a model, and the others by the names of their rows. `image_size` is for the pretrained ones."""
    refusals = []

    def sized(given: ModelOrRun) -> Model:
        try:
            return as_model(given, image_size)
        except KeepsItsSize as refusal:
            refusals.append(refusal)
            return as_model(given)

    model, others = sized(run), dict[str, OtherModel]()
    for given in against:
        name, layer, pool = run_name(given), None, None
        if isinstance(given, str) and (found := NAME_WITH_CHOICES.fullmatch(given)):
            given, layer, pool = found.groups()
        other = sized(given)
        if other.spec.kind != model.spec.kind:
            raise InputError(
                f"--against {name} takes {other.spec.kind} input, but this model takes {model.spec.kind}."
            )
        if name in others or name in OWN_ROWS:
            raise InputError(
                f"--against {name}: a row has that name already. Give each model once, or write ./{name}."
            )
        other.require_pool(pool)
        others[name] = OtherModel(other, layer and other.choose_layer(layer), pool)
    if len(refusals) > len(others):
        raise refusals[0]
    return model, others
