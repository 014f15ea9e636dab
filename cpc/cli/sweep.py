"""`cpc sweep`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from cpc.cli.compare import describe
from cpc.cli.flags import parse_flags
from cpc.sweep.grid import read_sweep
from encoders.errors import InputError
from encoders.io.tables.reading import Reading
from encoders.messages import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flags:
    """Train and probe every combination of some settings, and compare them. Repeat the command to resume."""

    file: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="FILE")]
    """TOML or JSON, with the flags that all runs share, their seeds, and the tables [grid] and [probe]."""
    out: Path
    """The folder for the runs and their table."""
    encoding: str | None = None
    """The encoding of the file, if that is not Unicode and cannot be told from its text."""


def run(flags: list[str]) -> int:
    """Run `cpc sweep` with these flags. The exit status is 1 if some runs failed."""
    chosen = parse_flags(Flags, flags, "sweep")
    sweep = read_sweep(chosen.file.expanduser(), Reading(encoding=chosen.encoding).encoding)
    for warning in sweep.warnings:
        log.warning("%s", warning)
    from cpc.report.compare import where, write_table  # After --help, because these import torch.
    from cpc.report.table import Table
    from cpc.runtime.outputs import claim, locked
    from cpc.sweep.trials import run_sweep

    claim(out := chosen.out.expanduser(), (), overwrite=False)
    with locked(out):
        entries, failures = run_sweep(sweep, out)
        if len(failures) == len(sweep.trials):
            raise InputError(f"No run got a score. {next(iter(failures.values()))}")
        write_table(table := Table(entries), out)
    print(describe(table, names_runs=False))
    if failures:
        print(f"{counted(len(failures), 'run')} failed, and the same command tries again.")
    print(where(out))
    return int(bool(failures))
