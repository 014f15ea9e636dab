"""`cpc predict`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from cpc.cli.flags import Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.scores import describe_scores
from cpc.data.config import DataConfig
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
    """A folder for predictions.csv, events.csv, and Audacity's and Raven's files. None prints predictions."""
    seconds: float | None = None
    """Slide a window of this length, in quarter steps. None is the predictor's, if it has one."""
    threshold: float | None = None
    """The probability from which a class makes an event, or one of several labels counts as present. None is
    what held-out marks chose, or else 0.5."""
    coverage: float = 0.9
    """Of a regression's intervals."""
    segments: Path | None = None
    """The true marks, to score the events."""
    label: str | None = None
    """The column of true labels, to score the answers. With --segments, its column or tier."""
    device: Device = "auto"
    overwrite: Overwrite = False

    def __post_init__(self) -> None:
        require_range(self, "threshold", 0, 1)


def run(flags: list[str]) -> None:
    """Run `cpc predict` with these flags."""
    chosen = parse_flags(Flags, flags, "predict")
    # After --help, because these import torch.
    from cpc.adaptation.detections import EVENTS_FILE, TABLE_FILE, write_predictions
    from cpc.adaptation.predicting import apply, scores_of
    from cpc.adaptation.predictor_folder import load_parts
    from cpc.runtime.outputs import as_csv, claim

    if out := chosen.out and chosen.out.expanduser():
        claim(out, [TABLE_FILE], chosen.overwrite)
    parts = load_parts(chosen.predictor.expanduser(), chosen.own.build())
    found = apply(parts, chosen.source, chosen.seconds, chosen.coverage, chosen.device)
    scores = scores_of(found, chosen.segments, chosen.label, chosen.threshold)
    if out:
        events = write_predictions(found, out, chosen.threshold, chosen.overwrite, chosen.segments)
        print(f"Wrote {counted(len(found.rows), 'prediction')} to {out / TABLE_FILE}")
        if events is not None:
            print(f"Wrote {counted(events, 'event')} to {out / EVENTS_FILE}")
    else:
        table = found.table(chosen.threshold)
        print(as_csv(list(table.columns), table.itertuples(index=False)).replace("\r\n", "\n"), end="")
    if scores is not None:
        lines = describe_scores(scores, "windows" if found.window else "items")
        print("\n".join(lines) or "No label is of a known class.", file=sys.stdout if out else sys.stderr)
