"""Build the model that a spec describes, or load it from a folder."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from torch import nn

from encoders.errors import InputError
from encoders.models.audio import AudioModel
from encoders.models.base import Model
from encoders.models.description import (
    CARD_FILE,
    CONFIG_FILE,
    START_FILE,
    WEIGHTS_FILE,
    foreign_config,
    read_spec,
)
from encoders.models.hub import download, is_hub_id, licence_in
from encoders.models.image import ImageModel
from encoders.models.series import SeriesModel
from encoders.models.storage import load_weights
from encoders.models.tokens import TokenModel
from encoders.networks.custom import CustomModules, untrained_copy
from encoders.networks.numerics import seeded_torch
from encoders.pretrained.base import Pretrained
from encoders.pretrained.continued import load_continued
from encoders.pretrained.families import load_pretrained
from encoders.spec import ModelSpec

_MODELS: dict[str, Callable[[ModelSpec, CustomModules], Model]] = {
    "audio": AudioModel,
    "image": ImageModel,
    "series": SeriesModel,
    "tokens": TokenModel,
}
_M = TypeVar("_M", bound=Model)

ModelOrRun = Model | str | os.PathLike[str]


class KeepsItsSize(InputError):
    """An image size was asked of a model that has one for good."""

    def __init__(self) -> None:
        super().__init__(
            "--image-size is for loading a pretrained model. A run keeps the size of its training."
        )


def build_model(spec: ModelSpec, encoder: nn.Module | None = None, context: nn.Module | None = None) -> Model:
    """Build an untrained model. Our networks' weights depend on `spec` alone, so they can be drawn again."""
    custom = CustomModules(encoder, context)
    for role, module in custom._asdict().items():
        if (name := getattr(spec.network, role)) == "pretrained" and module is None:
            raise InputError("--encoder pretrained needs --init with a model of transformers or timm.")
        if name == "custom" and module is None:
            raise InputError(
                f"This model uses your own {role}, so it needs that module. In Python, pass {role}=module. "
                f"On the command line, name its class, as in --{role} package.module:Class."
            )
        if module is not None and name not in ("custom", "pretrained"):
            raise InputError(f"This model has the built-in {name} {role}. Leave --{role} out.")
        if module is not None and not isinstance(module, nn.Module):
            raise InputError(f"Your {role} must be an instance of torch.nn.Module, not {module!r}.")
    with seeded_torch(spec.seed):
        return _MODELS[spec.kind](spec, custom)


def load(
    run: str | os.PathLike[str],
    *,
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    image_size: int | None = None,
) -> Any:
    """Load the model of a run folder, a model folder or a Hugging Face Hub id, on the CPU and in eval mode.

    It may also be a pretrained model of transformers or timm, and `image_size` then replaces its own. No code
    is ever imported from the folder. A model that was trained with your own `encoder` or `context` needs a
    module of the same class, into which its weights are loaded.

        model = encoders.load("runs/speech")
        features = model.embed("clip.flac")  # (frames, model.context_dim)
        features = encoders.load("openai/whisper-tiny").embed("clip.flac", layer=3)
    """
    name = os.fspath(run)
    from_hub = isinstance(run, str) and is_hub_id(run)
    folder = download(name, [CONFIG_FILE]) if from_hub else Path(run).expanduser()
    config = foreign_config(folder)
    is_given = encoder is not None or context is not None
    if is_given and (config is not None or read_spec(folder).network.is_continued):
        raise InputError(f"{name} has its own networks. Leave --encoder and --context out.")
    if config is not None:
        return load_pretrained(name, folder, config, from_hub, image_size).eval()
    if image_size is not None:
        raise KeepsItsSize
    folder = download(name, [CONFIG_FILE, WEIGHTS_FILE], [CARD_FILE]) if from_hub else folder
    if (spec := read_spec(folder)).network.is_continued:
        return load_continued(name, folder)
    model = build_model(spec, encoder, context)
    load_weights(folder, model)
    model.origin, model.licence = folder.absolute(), licence_in(folder)
    return model.eval()


def as_model(model_or_run: ModelOrRun, image_size: int | None = None) -> Model:
    """Load a run, or copy a loaded model, so that the caller's own keeps its device, mode and weights."""
    if isinstance(model_or_run, Model):
        if image_size is not None:
            raise KeepsItsSize
        return copy.deepcopy(model_or_run).cpu().float().eval()
    if not isinstance(model_or_run, str | os.PathLike):
        raise InputError(
            f"Expected a run folder, or a model from encoders.load or cpc.train; not "
            f"{type(model_or_run).__name__}."
        )
    return load(model_or_run, image_size=image_size)


def run_name(model_or_run: ModelOrRun) -> str:
    """Say where a model came from, for results and messages."""
    return (
        str(model_or_run.name or model_or_run.origin or "a loaded model")
        if isinstance(model_or_run, Model)
        else os.fspath(model_or_run)
    )


def is_own_folder(model_or_run: ModelOrRun) -> bool:
    """Say whether this names a place on disk with no model from elsewhere, which may get our results."""
    if isinstance(model_or_run, Model) or (isinstance(model_or_run, str) and is_hub_id(model_or_run)):
        return False
    return foreign_config(Path(model_or_run).expanduser()) is None


def starting_model(model: Model) -> Model | None:
    """Load the model that a run of --init started from, if it has kept one."""
    if model.origin is None or not (model.origin / START_FILE).is_file():
        return None
    if model.name is not None:
        return load_continued(model.name, model.origin, START_FILE)
    load_weights(model.origin, start := copy.deepcopy(model), START_FILE)
    return start


def untrained_twin(model: _M) -> _M:
    """Rebuild the network as it was before its first update, with what it measured of the data.

    A user's modules are initialised afresh, since their first weights are not known.
    """
    with seeded_torch(model.spec.seed):
        if isinstance(model, Pretrained):
            return cast(_M, model.untrained())
        fresh = [None if module is None else untrained_copy(module) for module in model.custom]
    twin = cast(_M, build_model(model.spec, *fresh))
    learned = {buffer for module in model.custom if module is not None for buffer in module.buffers()}
    for name, measured in model.named_buffers():
        if measured not in learned:
            twin.get_buffer(name).copy_(measured)
    twin.eval()
    return twin
