"""`cpc report`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from cpc.cli.flags import parse_flags, require_file_name
from cpc.cli.own_modules import OwnModules
from cpc.evaluation.config import ProbeConfig


@dataclass(frozen=True)
class Flags:
    """Write one HTML page about one or more runs. Data and labels default to the first run's."""

    runs: tyro.conf.Positional[tuple[str, ...]]
    """Runs, folders of runs, or names of models on the Hugging Face Hub."""
    own: OwnModules
    probe: ProbeConfig
    out: Path | None = None
    """The page. None is report.html in the first run's folder, or here for a pretrained model."""


def run(flags: list[str]) -> None:
    """Run `cpc report` with these flags."""
    chosen = parse_flags(Flags, flags, "report")
    require_file_name(chosen.out, "--out")
    from cpc.report.compare import runs_in  # After --help, because these import torch.
    from cpc.report.page import study_and_write
    from encoders.models.build import is_own_folder

    folders, runs = [run for run in chosen.runs[:1] if is_own_folder(run)], runs_in(chosen.runs)
    out = (chosen.out or Path(*folders, "report.html")).expanduser()
    given = [chosen.own.needed_by(path).open(path) for path in runs]
    for path, verdict in zip(runs, study_and_write(given, chosen.probe, out), strict=True):
        print(f"{path}: {verdict.headline}")
    print(f"The report is in {out}")
