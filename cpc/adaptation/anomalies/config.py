"""The settings of `cpc anomalies`."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from cpc.data.config import DataConfig
from cpc.runtime.settings import Device
from encoders.errors import InputError, require_range

SECONDS = {"hour": 3600, "day": 86_400, "week": 604_800}


@dataclass(frozen=True)
class AnomalyConfig:
    """Describes what is searched, and what counts as normal."""

    source: DataConfig = field(default_factory=DataConfig)
    normal: tuple[Path, ...] = ()
    """Data that is all or nearly all normal. By default it is what the run was pretrained on."""
    seconds: float | None = None
    """The window that is judged. None is a second of sound, or 16 frames. Untimed rows count as seconds."""
    false_alarms: str = "1%"
    """How often normal data may pass the threshold: a share of its windows or images, such as 1%, or a
    number of stretches, such as 2/hour, 1/day or 1/week."""
    device: Device = "auto"

    def __post_init__(self) -> None:
        require_range(self, "seconds", 0, 1e9, above=True)
        _ = self.rate

    @property
    def rate(self) -> tuple[float, int | None]:
        """This is the share and None, or the number of alarms and the seconds in which they may occur."""
        found = re.fullmatch(rf"(\d*\.?\d+) ?(?:%|/({'|'.join(SECONDS)}))", self.false_alarms)
        if not found or not 0 < float(found[1]) <= (1e6 if found[2] else 50):
            raise InputError(
                "--false-alarms must be a share up to 50%, or a number such as 2/hour, 1/day or 1/week; not "
                f"{self.false_alarms}."
            )
        return (float(found[1]), SECONDS[found[2]]) if found[2] else (float(found[1]) / 100, None)
