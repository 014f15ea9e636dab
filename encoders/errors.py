"""The one exception and warning for a user's mistake, and checks that raise it."""

import math
import re
from dataclasses import fields
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin


class InputError(ValueError):
    """A file or a setting cannot be used. The message names the cause and the remedy.

    It is written with flags, such as --batch-size. In Python it shows the arguments instead: `batch_size`.
    """

    @property
    def with_flags(self) -> str:
        """This is the message as the command line prints it."""
        return super().__str__()

    def __str__(self) -> str:
        return as_arguments(self.with_flags)


class InputWarning(UserWarning):
    """Input can be used, but perhaps not as it was meant."""


def as_arguments(message: str) -> str:
    """Name each flag in a message as the Python argument of the same meaning. torchrun's own flag stays."""

    def argument(found: re.Match[str]) -> str:
        value = "False" if found["no"] else found["number"]
        return f"`{found['name'].replace('-', '_')}{f'={value}' if value else ''}`"

    flag = r"(?<![^\s(])--(?!nproc)(?P<no>no-)?(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)"
    return re.sub(flag + r"(?: (?P<number>\d+(?:\.\d+)?)(?=$|[\s:;]|[.,]\s|\.$))?", argument, message)


def flag(field: str) -> str:
    """Spell a setting's name as its flag, such as --batch-size."""
    return "--" + field.replace("_", "-")


def require_range(
    settings: Any, names: str, low: float, high: float = math.inf, *, above: bool = False
) -> None:
    """Check the space-separated fields `names`. `above` excludes `low` itself; None always passes."""
    for name in names.split():
        value = getattr(settings, name)
        if value is None or (abs(value) < math.inf and low <= value <= high and not (above and value == low)):
            continue
        allowed = f"{'above' if above else 'at least'} {low}"
        if high < math.inf:
            allowed += f" and at most {high}"
        raise InputError(f"{flag(name)} must be {allowed}, not {value}.")


def require_choices(settings: Any) -> None:
    """Check every `Literal` field of a dataclass."""
    for field in fields(settings):
        value = getattr(settings, field.name)
        options = get_args(field.type) if get_origin(field.type) is Union else (field.type,)
        choices = [each for option in options if get_origin(option) is Literal for each in get_args(option)]
        if choices and value not in choices and not (value is None and NoneType in options):
            raise InputError(f"{flag(field.name)} must be one of {', '.join(choices)}, not {value!r}.")
