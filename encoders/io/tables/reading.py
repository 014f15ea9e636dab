"""What a user may have to say about a table or an array. Each field is a flag of every command."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from encoders.errors import InputError, require_choices, require_range

NONE = "none"
DateOrder = Literal["day-first", "month-first"]


@dataclass(frozen=True)
class Reading:
    """Says how tables and text are read. What is left out is detected, or taken from the model's training."""

    time: str | None = None
    """The column of times, or none for evenly spaced rows."""
    id: tuple[str, ...] = ()
    """The columns that tell one table's recordings apart, or none."""
    label_columns: tuple[str, ...] = ()
    """Further columns that are labels, and so never signals."""
    text: str | None = None
    """The column of text or tokens."""
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "day"] | None = None
    """Of times that are plain numbers."""
    date_order: DateOrder | None = None
    """For dates such as 01/02/2024."""
    decimal: Literal["point", "comma"] | None = None
    """For numbers such as 1,234."""
    layout: Literal["time-first", "channels-first", "windows"] | None = None
    """Of arrays: (..., time, channels) or (..., channels, time). In windows, each row of an array or a table
    is one series."""
    gap: float | None = None
    """A pause of more than this many time steps splits a recording. None is 10."""
    encoding: str | None = None
    """Of any text file that is not UTF-8, such as cp1251 or cp932. None detects it."""
    missing: tuple[str, ...] = ()
    """The numbers that stand for no reading, or none. By default, codes such as -999 far from the rest."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "gap", 1, 1e6)
        if wrong := [
            each
            for each in self.missing
            if not re.fullmatch(rf"{NONE}|[-+]?\d+\.?\d*(e[-+]?\d+)?", str(each))
        ]:
            raise InputError(f"--missing takes numbers, or none; not {wrong[0]!r}.")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError):
            raise InputError(
                f"--encoding {self.encoding} is not known. Try cp1252, cp1251 or cp932."
            ) from None

    def given(self) -> dict[str, Any]:
        """Give the fields that are set, ready for JSON."""
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items() if v}

    def lasting(self) -> dict[str, Any]:
        """Give what a model remembers for later files. An encoding tells nothing about those."""
        return {name: value for name, value in self.given().items() if name != "encoding"}

    def over(self, remembered: Mapping[str, Any]) -> "Remembered":
        """Fill in what is not set from what a model remembers."""
        values = {**remembered, **self.given()}
        return Remembered(**_as_fields(values), optional=frozenset(values.keys() - self.given().keys()))

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "Reading":
        """Make the settings from keyword arguments, where one column may stand for a list of them."""
        return Reading(**_as_fields(arguments))


def _as_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    lists = {name: value for name, value in values.items() if name in ("id", "label_columns")}
    if not isinstance(codes := values.get("missing", ()), list | tuple):
        codes = [codes]
    lists["missing"] = map(str, codes)
    return {**values, **{name: (v,) if isinstance(v, str) else tuple(v) for name, v in lists.items()}}


@dataclass(frozen=True)
class Remembered(Reading):
    """These settings for reading include those that a model was trained with."""

    optional: frozenset[str] = frozenset()
    """The fields that stem from training. Other files need not have the columns that they name."""
