"""What is known about a kind of input without importing torch."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from encoders.io.tables.reading import Reading

Settings = dict[str, Any]
"""Values by the names of their flags."""
TABLE_FLAGS = tuple(field.name for field in fields(Reading) if field.name != "encoding")
"""How a table of data is read. Any kind's manifest has an encoding."""

PAPER_TRAINING: Settings = {
    "learning_rate": 2e-4,
    "warmup": 0,
    "decay": "none",
    "weight_decay": 0,
    "clip_norm": None,
    "log_every": 20,
    "validate_every": 2000,
    "checkpoint_every": 2000,
}
BASE_TRAINING: Settings = {"steps": 40_000, "validate_every": 2000, "checkpoint_every": 4000}


class Size(NamedTuple):
    """This is a preset that is the default from some time budget on."""

    preset: str
    core_minutes: float = 0
    gpu_minutes: float = 0


class KindSettings(NamedTuple):
    """This is one row of the table of kinds."""

    presets: Mapping[str, Settings]
    """The one called KIND-small is the default, unless `sizes` names others."""
    masked: Settings
    """What --objective masked changes in any of them."""
    flags: tuple[str, ...]
    """The settings that it reads and some other kind does not. That kind refuses them."""
    size_flag: str
    """The flag that makes an item smaller, for when memory runs out."""
    item: str
    frame: str
    """These two name what a probe classifies, with and without pooling."""
    advice: Callable[[Settings, Settings], str | None]
    """Given a run's settings and a probe's protocol, it says what to try when pretraining did not help."""
    sizes: tuple[Size, ...] = ()
    """The defaults, from the smallest to the largest."""
    small_flags: tuple[str, ...] = ()
    """With no preset named, any of these settings keeps KIND-small, whose network they were written for."""
    later_networks: tuple[str, ...] = ()
    """These values of those settings were written for the larger presets, and so do not."""
    for_a_gpu: Mapping[str, str] = {}
    """For a small preset, the one that makes better use of a GPU."""
    continued: Settings = {}  # noqa: RUF012
    """The preset for --init with a pretrained model from elsewhere, and what that changes in any preset."""
    reads_in_place: bool = False
    """Whether --cache off reads from the files themselves. Otherwise it makes a temporary cache."""


def names_of(*sections: type) -> tuple[str, ...]:
    """List the fields of these dataclasses."""
    return tuple(field.name for section in sections for field in fields(section))
