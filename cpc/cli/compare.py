"""`cpc compare`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from cpc.cli.flags import Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import as_table
from cpc.evaluation.config import ProbeConfig
from encoders.errors import InputError

if TYPE_CHECKING:
    from cpc.report.table import Table


@dataclass(frozen=True)
class Flags:
    """Set runs side by side in one table. Any that has no current probe is probed first."""

    runs: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="RUN [RUN ...]")]
    """Runs, folders of runs, or pretrained models. Data and labels default to those of the first probe."""
    own: OwnModules
    probe: ProbeConfig
    out: Path | None = None
    """A folder for compare.csv and compare.html."""
    overwrite: Overwrite = False


def run(flags: list[str]) -> None:
    """Run `cpc compare` with these flags."""
    chosen = parse_flags(Flags, flags, "compare")
    if not chosen.runs:
        raise InputError("Name the runs to compare, before --data: cpc compare RUN RUN --data PATH.")
    from cpc.report.compare import FILES, compare, runs_in, where, write_table  # It imports torch.
    from cpc.runtime.outputs import claim

    if out := chosen.out and chosen.out.expanduser():
        claim(out, FILES, chosen.overwrite)
    table = compare(runs_in(chosen.runs), chosen.probe, lambda name: chosen.own.needed_by(name).open(name))
    print(describe(table))
    if out:
        write_table(table, out)
        print(where(out))


def describe(table: "Table", names_runs: bool = True) -> str:
    """Put the table into text. The names of a sweep's runs would only repeat their settings."""
    cells = [
        row | ({} if names_runs or not table.lines[0].settings else {"runs": ""}) for row in table.cells()
    ]
    remarks = [f"{line.name}: {line.remark}" for line in table.lines if line.remark]
    key = ["Differences are in points on the test, with paired 95% intervals."] if table.tests else []
    return "\n".join([*table.tasks(), *as_table(cells), *key, *remarks, table.headline(), *table.findings()])
