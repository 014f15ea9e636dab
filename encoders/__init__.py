"""Load a pretrained CPC model and turn recordings or images into features."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from encoders.errors import InputError
from encoders.geometry import Geometry

if TYPE_CHECKING:
    from encoders.models.build import load

__all__ = ["Geometry", "InputError", "load"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and `--help` needs only this package's dataclasses.
    if name == "load":
        return import_module("encoders.models.build").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
