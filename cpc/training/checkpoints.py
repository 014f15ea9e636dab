"""A checkpoint is one safetensors file that holds everything needed to continue."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch

from cpc.config.training import RunConfig
from cpc.training.learner import Learner
from encoders.errors import InputError
from encoders.models.description import FORMAT_VERSION
from encoders.models.storage import write_tensors

_OPTIMISER = "optimiser"


class DamagedCheckpoint(InputError):
    """A checkpoint was cut short or has changed, so an earlier one must serve."""

    pass


class Position(NamedTuple):
    """Says how many updates a run has made, and in how many seconds."""

    step: int = 0
    seconds: float = 0.0


def save_checkpoint(path: Path, learner: Learner, position: Position, settings: dict[str, Any]) -> None:
    """Write the learner, its optimisers' state and the run's settings."""
    tensors = dict(learner.state_dict())
    states = {weight: state for each in learner.optimiser.members for weight, state in each.state.items()}
    for name, weight in learner.named_parameters():
        for key, value in states.get(weight, {}).items():
            tensors[f"{_OPTIMISER}/{name}/{key}"] = value
    header = {"format_version": FORMAT_VERSION, **position._asdict(), "settings": settings}
    text = json.dumps(header)
    write_tensors(path, tensors, {"run": text, "crc32": checksum(text, tensors)})


def read_header(path: Path) -> dict[str, Any]:
    """Read the position, and the settings of the run that wrote a checkpoint."""
    with _opened(path) as file:
        header: dict[str, Any] = json.loads(file.metadata()["run"])
        version = int(header["format_version"])
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer release. Upgrade cpc-trainer.")
    return header


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """Read all tensors, and check them against the checksum."""
    read_header(path)
    with _opened(path) as file:
        tensors, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
        if checksum(metadata["run"], tensors) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
    return tensors


def load_checkpoint(path: Path, learner: Learner) -> Position:
    """Restore the learner and its optimisers, and give the run's position."""
    header, tensors = read_header(path), read_tensors(path)
    moments: dict[str, dict[str, torch.Tensor]] = {}
    for key in [key for key in tensors if key.startswith(f"{_OPTIMISER}/")]:
        _, name, moment = key.split("/")
        moments.setdefault(name, {})[moment] = tensors.pop(key).clone()
    if ("extra_loss.sums" in tensors) != (learner.extra_loss is not None):
        began = "without" if learner.extra_loss else "with"
        raise InputError(f"{path} is of a run that began {began} an extra_loss, and it must go on that way.")
    try:
        learner.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit this model: {error}") from error
    names = {weight: name for name, weight in learner.named_parameters()}
    for name, weight in learner.named_parameters():
        for key, value in moments.get(name, {}).items():
            # The fused optimiser pairs numbers by their place in memory, and convolutions are channels-last.
            if value.shape == weight.shape:
                moments[name][key] = torch.empty_like(weight).copy_(value)
    for optimiser in learner.optimiser.members:
        ordered = [names[weight] for group in optimiser.param_groups for weight in group["params"]]
        state = {index: moments[name] for index, name in enumerate(ordered) if name in moments}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return Position(header["step"], header["seconds"])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"{path} is missing. Every machine of a job must see the same --out.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield file
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedCheckpoint(f"{path} is damaged ({error}).") from error


def checksum(header: str, tensors: Mapping[str, torch.Tensor]) -> str:
    """Give a CRC of the content.

    safetensors notices a file that was cut short, but not one whose bytes changed.
    """
    crc = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(name.encode(), crc)
        crc = zlib.crc32(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def run_to_resume(run: RunConfig) -> Path | None:
    """Give the run's folder if it resumes from a checkpoint. One that died before its first starts afresh."""
    return run.begun if run.begun and checkpoints_in(run.begun) else None


def checkpoints_in(run: Path) -> list[Path]:
    """List a run's checkpoints, from the oldest to the newest."""
    return sorted((run / "checkpoints").glob("step-*.safetensors"))
