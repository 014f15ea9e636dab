"""`cpc suggest`."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from cpc.cli.flags import Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.data.config import DataConfig
from cpc.runtime.settings import Device
from encoders.errors import InputError, require_range
from encoders.messages import counted

MOST_SUGGESTIONS = 2000


@dataclass(frozen=True)
class Flags:
    """List the unlabelled items whose labels would help a predictor most, as a manifest to fill in."""

    predictor: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="PREDICTOR")]
    """The --out of cpc adapt."""
    own: OwnModules
    source: DataConfig
    out: Path
    """The manifest, a .csv file. Items that are no files of their own are saved in a folder of its name."""
    count: int = 50
    """How many items to list. Several small rounds help more than one large one."""
    device: Device = "auto"
    overwrite: Overwrite = False

    def __post_init__(self) -> None:
        require_range(self, "count", 1, MOST_SUGGESTIONS)
        if self.out.suffix.lower() != ".csv":
            raise InputError(f"--out {self.out} must end in .csv.")


def run(flags: list[str]) -> None:
    """Run `cpc suggest` with these flags."""
    chosen = parse_flags(Flags, flags, "suggest")
    from cpc.adaptation.predictor_folder import load_parts  # After --help, because it imports torch.
    from cpc.adaptation.suggesting import write_suggestions

    parts, out = load_parts(chosen.predictor.expanduser(), chosen.own.build()), chosen.out.expanduser()
    count = write_suggestions(parts, chosen.source, out, chosen.count, chosen.device, chosen.overwrite)
    print(f"Wrote {counted(count, 'item')} to {out}, the most helpful first.")
    print(
        f"Fill in its column {parts.column}. Then run cpc adapt as before, with "
        f"{shlex.quote(str(chosen.out))} added to --data."
    )
