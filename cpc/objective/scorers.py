"""A run's scorers, kept beside its model: for --init, surprise and the probabilities of tokens."""

import copy
import json
from pathlib import Path
from typing import Any

import safetensors
import torch

from cpc.objective.infonce import InfoNCE
from encoders.errors import InputError
from encoders.models.base import Model
from encoders.models.description import SCORERS_FILE
from encoders.models.storage import fingerprint, write_tensors


def arguments_of(head: InfoNCE) -> dict[str, Any]:
    """Give the arguments that decide what the scorers' weights mean."""
    return {
        "horizon": len(head.steps),
        "first_step": head.steps[0] or 1,
        "masked": not head.steps[0],
        "similarity": head.similarity,
        "temperature": head.temperature,
        "target_dim": None if isinstance(head.project, torch.nn.Identity) else head.key_dim,
        "directions": head.directions,
    }


def save_scorers(folder: Path, head: InfoNCE, model: Model) -> None:
    """Write the scorers, with the fingerprint of the model that they belong to."""
    facts = {"model": fingerprint(model), "arguments": arguments_of(head)}
    write_tensors(folder / SCORERS_FILE, head.state_dict(), {"scorers": json.dumps(facts)})


def load_scorers(folder: Path, model: Model) -> InfoNCE:
    """Load a run's frozen scorers, and refuse them if they belong to other weights."""
    if not (path := folder.expanduser() / SCORERS_FILE).is_file():
        raise InputError(
            f"{folder} has no {SCORERS_FILE}, so its model cannot predict. Train on from it with --init."
        )
    try:
        with safetensors.safe_open(path, "pt") as file, torch.random.fork_rng(devices=[]):
            facts = json.loads(file.metadata()["scorers"])
            head = InfoNCE(model.context_dim, model.latent_dim, **facts["arguments"])
            if model.spec.network.is_of_cells:
                head.project = copy.deepcopy(model.context.get_submodule("describe"))
            head.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
            is_own = facts["model"] == fingerprint(model)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or of another model ({error}).") from error
    if not is_own:
        raise InputError(
            f"{path} is of other weights than the model beside it. If the run is going on, try again."
        )
    return head.requires_grad_(False)


def own_scorers(model: Model) -> InfoNCE:
    """Load the scorers from the folder that a model came from."""
    if model.origin is None:
        raise InputError("This model comes from no run, so it has no scorers to predict with.")
    return load_scorers(model.origin, model)
