"""`cpc predict`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from cpc.cli.flags import Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.data.config import DataConfig
from cpc.evaluation.wording import describe_precisions
from cpc.runtime.settings import Device
from encoders.errors import require_range
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """Apply a predictor. One that learned from marks slides along each recording."""

    predictor: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="PREDICTOR")]
    """The --out of cpc adapt."""
    own: OwnModules
    source: DataConfig
    out: Path | None = None
    """A folder for predictions.csv, and for Audacity's and Raven's files. None prints the table."""
    seconds: float | None = None
    """Slide a window of this length, in quarter steps. None is the predictor's, if it has one."""
    threshold: float = 0.5
    """The probability from which a window counts as an event, or one of several labels as present."""
    coverage: float = 0.9
    """Of a regression's intervals."""
    segments: Path | None = None
    """The true marks, to measure average precision."""
    label: str | None = None
    """The column of true labels, to measure average precision. With --segments, its column or tier."""
    device: Device = "auto"
    overwrite: Overwrite = False

    def __post_init__(self) -> None:
        require_range(self, "threshold", 0, 1)


def run(flags: list[str]) -> None:
    """Run `cpc predict` with these flags."""
    chosen = parse_flags(Flags, flags, "predict")
    from cpc.adaptation.detections import TABLE_FILE, write_predictions  # After --help: it imports torch.
    from cpc.adaptation.predicting import apply
    from cpc.runtime.outputs import as_csv, claim

    if out := chosen.out and chosen.out.expanduser():
        claim(out, [TABLE_FILE], chosen.overwrite)
    found = apply(
        chosen.predictor, chosen.source, chosen.seconds, chosen.coverage, chosen.device, chosen.own.build()
    )
    is_scored = chosen.segments or chosen.label or found.has_true_sets
    precisions = None if not is_scored else found.average_precisions(chosen.segments, chosen.label)
    if out:
        write_predictions(found, out, chosen.threshold, chosen.overwrite, chosen.segments)
        print(f"Wrote {counted(len(found.parts), 'prediction')} to {out / TABLE_FILE}")
    else:
        table = found.table(chosen.threshold)
        print(as_csv(list(table.columns), table.itertuples(index=False)).replace("\r\n", "\n"), end="")
    if precisions is not None:
        text = (
            f"Over the {'windows' if found.window else 'items'}: mean {describe_precisions(precisions)}"
            if precisions
            else "No label is of a known class."
        )
        print(text, file=sys.stdout if out else sys.stderr)
