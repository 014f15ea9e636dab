"""Convert a checkpoint of facebookresearch/CPC_audio. Nothing in the file is ever run."""

import argparse
import json
import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cpc.sharing.folder import write_shared_model
from encoders.errors import InputError
from encoders.io.text import read_text
from encoders.messages import one_line, some
from encoders.models.base import Model
from encoders.models.build import build_model
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.waveform import WAVEFORM_LAYERS
from encoders.spec import AudioSpec, ModelSpec

ARGUMENTS_FILE = "checkpoint_args.json"
# The first of each is CPC_audio's default.
SUPPORTED = {
    "encoder_type": ("cpc",),
    "arMode": ("LSTM", "GRU"),
    "normMode": ("layerNorm", "ID", "batchNorm"),
    "cpc_mode": (None, "none"),
}
NORM_EPSILON = 1e-5


def import_checkpoint(path: Path, out: Path, overwrite: bool) -> Model:
    """Convert a checkpoint, or the newest in a folder, and write it as a model folder."""
    path = _newest(path) if path.is_dir() else path
    arguments, weights = _read(path)
    chosen = {name: arguments.get(name, options[0]) for name, options in SUPPORTED.items()}
    for name, options in SUPPORTED.items():
        if chosen[name] not in options:
            raise InputError(
                f"{path} has {name} {chosen[name]}, which cannot be imported. These can: {some(options)}."
            )
    try:
        model = _convert(weights, str(chosen["arMode"]).lower(), str(chosen["normMode"]))
    except KeyError as error:
        raise InputError(
            f"{path} lacks the tensor {error}, so it is not the model that its arguments describe."
        ) from None
    except (RuntimeError, IndexError) as error:
        raise InputError(f"The weights in {path} do not fit its arguments: {one_line(error)}.") from None
    write_shared_model(model, out, overwrite, imported={"from": "CPC_audio", **chosen})
    return model


def _newest(folder: Path) -> Path:
    numbered = {
        int(match[1]): path
        for path in folder.iterdir()
        if (match := re.fullmatch(r"checkpoint_(\d+)\.pt", path.name))
    }
    if not numbered:
        raise InputError(f"{folder} has no checkpoint_N.pt. Give the checkpoint's file.")
    return numbered[max(numbered)]


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # A file that is no checkpoint can fail in any way.
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"it asks to run {wanted[1]}" if wanted else "it is damaged, or no PyTorch checkpoint"
        raise InputError(f"{path} cannot be read as weights alone: {cause}.") from None
    keys = saved.keys() if isinstance(saved, dict) else set()
    if {"config", "weights"} <= keys:
        arguments, weights = saved["config"], saved["weights"]
    elif "gEncoder" in keys:
        arguments, weights = _read_arguments(path.with_name(ARGUMENTS_FILE)), saved["gEncoder"]
    else:
        raise InputError(f"{path} is not from CPC_audio: it has neither gEncoder, nor config and weights.")
    arguments = vars(arguments) if isinstance(arguments, argparse.Namespace) else arguments
    if not isinstance(arguments, dict) or not isinstance(weights, dict):
        raise InputError(f"{path} is not from CPC_audio: its arguments and weights are not tables of names.")
    tensors = {
        str(name).removeprefix("module."): each.double()
        for name, each in weights.items()
        if isinstance(each, Tensor)
    }
    if any(name.startswith("models.") for name in tensors):
        raise InputError(
            f"{path} is a ConcatenatedModel, which cannot be imported. Import its parts one by one."
        )
    return arguments, tensors


def _read_arguments(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is missing. It says what the model is, so put it beside the checkpoint.")
    try:
        return json.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _convert(weights: dict[str, Tensor], cell: str, norm: str) -> Model:
    recurrent = {
        name.replace("gAR.baseNet", "context.rnn"): each
        for name, each in weights.items()
        if name.startswith("gAR.")
    }
    network = NetworkSpec(
        encoder="waveform",
        latent_dim=len(weights["gEncoder.conv0.weight"]),
        encoder_norm="layer" if norm == "layerNorm" else "none",
        context="lstm" if cell == "lstm" else "gru",
        context_dim=weights["gAR.baseNet.weight_hh_l0"].shape[1],
        context_layers=sum("weight_hh" in name for name in recurrent),
    )
    model, state = build_model(ModelSpec(audio=AudioSpec(16_000), network=network)), dict(recurrent)
    for index in range(len(WAVEFORM_LAYERS)):
        weight, bias = (weights[f"gEncoder.conv{index}.{name}"] for name in ("weight", "bias"))
        prefix = f"gEncoder.batchNorm{index}"
        if norm == "layerNorm":
            # Its norm divides by the unbiased variance. With its input scaled up, ours does the same.
            scale = math.sqrt(len(bias) / max(1, len(bias) - 1))
            weight, bias = weight * scale, bias * scale
            state[f"encoder.norms.{index}.weight"] = weights[f"{prefix}.weight"].flatten() / scale
            state[f"encoder.norms.{index}.bias"] = weights[f"{prefix}.bias"].flatten()
        elif norm == "batchNorm":
            # At inference it is a fixed scale and shift, which the convolution absorbs.
            scales = weights[f"{prefix}.weight"] / (weights[f"{prefix}.running_var"] + NORM_EPSILON).sqrt()
            weight = weight * scales[:, None, None]
            bias = (bias - weights[f"{prefix}.running_mean"]) * scales + weights[f"{prefix}.bias"]
        elif f"{prefix}.weight" in weights:
            raise RuntimeError("normMode is ID, but there are weights of a norm")
        state |= {f"encoder.convs.{index}.weight": weight, f"encoder.convs.{index}.bias": bias}
    model.load_state_dict(state)
    return model
