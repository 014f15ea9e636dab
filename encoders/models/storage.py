"""The files of a model folder: `config.json` and `model.safetensors`."""

import hashlib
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
from encoders.models.description import CONFIG_FILE, FORMAT_VERSION, WEIGHTS_FILE
from encoders.spec import ModelSpec


def weights_file(folder: Path, name: str = WEIGHTS_FILE) -> Path:
    """Give the path of a folder's weights, or refuse a run that has none yet."""
    if not (folder / name).is_file():
        raise InputError(f"{folder} has no {name} yet. Let training reach its first checkpoint.")
    return folder / name


def load_weights(folder: Path, model: nn.Module, name: str = WEIGHTS_FILE) -> None:
    """Load a folder's weights into a model, which they must fit exactly."""
    path = weights_file(folder, name)
    try:
        model.load_state_dict(safetensors.torch.load_file(path))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or does not match {CONFIG_FILE}: {error}") from error


def fingerprint(model: nn.Module) -> str:
    """Give a digest that tells one set of weights from another, wherever they are stored."""
    if getattr(model, "name", None) is None:
        return fingerprint_with_names(model)
    # A pretrained model's library renames its modules between versions, so the names must not count.
    each = sorted(hashlib.sha256(_bytes_of(tensor)).digest() for tensor in model.state_dict().values())
    return hashlib.sha256(b"".join(each)).hexdigest()[:16]


def fingerprint_with_names(model: nn.Module) -> str:
    """Give a digest of the weights and their names. The first release used it for pretrained models too."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.removeprefix("net.").encode())
        digest.update(_bytes_of(tensor))
    return digest.hexdigest()[:16]


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def write_config(folder: Path, spec: ModelSpec, **sections: Any) -> None:
    """Write `config.json`, with any further sections."""
    write_json(folder / CONFIG_FILE, {"format_version": FORMAT_VERSION, "model": asdict(spec), **sections})


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write tensors as one safetensors file, atomically."""
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory, as tied weights do.
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    write_atomically(path, safetensors.torch.save(separate, metadata))


def write_model(folder: Path, model: nn.Module, spec: ModelSpec, **sections: Any) -> None:
    """Write both files.

    The description goes last, so a folder that was cut short is not taken for a model.
    """
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / WEIGHTS_FILE, model.state_dict())
    write_config(folder, spec, **sections)
