"""--encoder and --context as package.module:Class. Nothing else makes a command import a user's code."""

import inspect
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import encoders
from encoders.errors import InputError
from encoders.models.description import read_spec


@dataclass(frozen=True)
class OwnModules:
    """Name your own networks, if the model was trained with them."""

    encoder: str | None = None
    """The class of its encoder, as package.module:Class. It is called with no arguments."""
    context: str | None = None
    """The class of its context, in the same way."""

    def build(self, seed: int = 0) -> Any:
        """Make fresh modules, whose first weights follow from the seed."""
        from encoders.networks.custom import CustomModules  # These import torch.
        from encoders.networks.numerics import seeded_torch

        with seeded_torch(seed):
            return CustomModules(*(name and _instance(role, name) for role, name in asdict(self).items()))

    def open(self, run: Any) -> Any:
        """Load the run with these modules. Without any, it is left for the command to load."""
        return run if self == OwnModules() else encoders.load(run, **self.build()._asdict())

    def needed_by(self, run: str) -> "OwnModules":
        """Keep only what this run uses, for a command that takes several."""
        from encoders.models.build import is_own_folder  # It imports torch.

        if not is_own_folder(run):
            return OwnModules()
        network = read_spec(Path(run).expanduser()).network
        return OwnModules(
            *(name if getattr(network, role) == "custom" else None for role, name in asdict(self).items())
        )


def _instance(role: str, name: str) -> Any:
    if ":" not in name:
        raise InputError(f"--{role} {name} must name a class, as in package.module:Class.")
    if (here := str(Path.cwd())) not in sys.path:  # As `python -m` does, but behind what is installed.
        sys.path.append(here)
    try:
        make = resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"--{role} {name} cannot be imported: {error}. Start in its folder, or install it."
        ) from None
    try:
        inspect.signature(make).bind()
    except TypeError as error:
        raise InputError(f"--{role} {name} must be callable with no arguments ({error}).") from None
    return make()
