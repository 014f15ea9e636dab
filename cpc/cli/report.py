"""`cpc report`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from cpc.cli.flags import parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import require_file_name
from cpc.evaluation.config import ProbeConfig


@dataclass(frozen=True)
class Flags:
    """Write one HTML page about one or more runs. Data and labels default to the first run's."""

    runs: tyro.conf.Positional[tuple[str, ...]]
    """Run folders, model folders, or names of models on the Hugging Face Hub."""
    own: OwnModules
    probe: ProbeConfig
    out: Path | None = None
    """The page. None is report.html in the first run's folder, or here for a pretrained model."""


def run(flags: list[str]) -> None:
    """Run `cpc report` with these flags."""
    chosen = parse_flags(Flags, flags, "report")
    require_file_name(chosen.out, "--out")
    from cpc.report.page import study_and_write  # After --help, because it imports torch.
    from encoders.models.build import is_own_folder

    folders = [run for run in chosen.runs[:1] if is_own_folder(run)]
    out = (chosen.out or Path(*folders, "report.html")).expanduser()
    given = [chosen.own.needed_by(path).open(path) for path in chosen.runs]
    for path, verdict in zip(chosen.runs, study_and_write(given, chosen.probe, out), strict=True):
        print(f"{path}: {verdict.headline}")
    print(f"The report is in {out}")
