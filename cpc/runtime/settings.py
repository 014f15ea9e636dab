"""View nested dataclasses as one flat set of settings, the way flags and configuration files do."""

import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import tyro

from encoders.errors import InputError, flag

T = TypeVar("T")
Device = Annotated[str, tyro.conf.arg(help="auto, cpu, cuda, cuda:N or mps.")]

_EXPECTED = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}


def flatten(settings: Any) -> dict[str, Any]:
    """Give the leaf fields of nested dataclasses, by name."""
    flat: dict[str, Any] = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        flat |= flatten(value) if is_dataclass(value) else {field.name: value}
    return flat


def override(settings: T, values: Mapping[str, Any]) -> T:
    """Make a copy with the named leaf fields replaced, wherever they are nested."""
    known = flatten(settings)
    for name in values:
        if name not in known:
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, n=1))
            raise InputError(f"There is no setting called {name!r}.{hint}")
    return _override(settings, values)


def _override(settings: Any, values: Mapping[str, Any]) -> Any:
    changes = {}
    for field in fields(settings):
        if is_dataclass(section := getattr(settings, field.name)):
            changes[field.name] = _override(section, values)
        elif field.name in values:
            changes[field.name] = _convert(values[field.name], field.type, field.name)
    return replace(settings, **changes)


def _convert(value: Any, kind: Any, name: str) -> Any:
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    if get_origin(kind) is dict:
        return dict(value)
    if get_origin(kind) in (Union, UnionType):
        (kind,) = (option for option in get_args(kind) if option is not NoneType)
        if value is None or value == "None":
            return None
    if get_origin(kind) is Literal:
        return value  # The dataclass checks its own choices.
    if get_origin(kind) is tuple:
        values = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(each, get_args(kind)[0], name) for each in values)
    accepted: Any = {int: Integral, float: Real, Path: str | os.PathLike, str: str | Integral | Path}.get(
        kind, kind
    )
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"{flag(name)} must be {_EXPECTED[kind]}, not {value!r}.")
    return kind(value)
