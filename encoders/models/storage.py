"""Save and load a model folder: `config.json` and `model.safetensors`."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.io.files import write_atomically, write_json
from encoders.models.build import Model, build_model
from encoders.models.description import CONFIG_FILE, FORMAT_VERSION, read_spec
from encoders.models.hub import download, is_hub_id
from encoders.spec import ModelSpec

WEIGHTS_FILE = "model.safetensors"


def load(run: str | os.PathLike[str], *, encoder: nn.Module | None = None) -> Model:
    """The model of a run folder or of a Hugging Face Hub id, on the CPU and in eval mode.

    A run that was trained with your own encoder needs a module of the same class as `encoder`.
    """
    from_hub = isinstance(run, str) and is_hub_id(run)
    folder = download(str(run), (CONFIG_FILE, WEIGHTS_FILE)) if from_hub else Path(run).expanduser()
    model = build_model(read_spec(folder), encoder)
    load_weights(folder, model)
    return model.eval()


def load_weights(folder: Path, model: nn.Module) -> None:
    path = folder / WEIGHTS_FILE
    if not path.is_file():
        raise InputError(f"{folder} has no {WEIGHTS_FILE} yet. Let training reach its first checkpoint.")
    try:
        model.load_state_dict(safetensors.torch.load_file(path))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or does not match {CONFIG_FILE}: {error}") from error


def fingerprint(model: nn.Module) -> str:
    """Tells one set of weights from another, wherever they are stored."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


def write_config(folder: Path, spec: ModelSpec, **sections: Any) -> None:
    write_json(folder / CONFIG_FILE, {"format_version": FORMAT_VERSION, "model": asdict(spec), **sections})


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory, as tied weights do.
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    write_atomically(path, safetensors.torch.save(separate, metadata))
