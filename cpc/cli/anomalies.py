"""`cpc anomalies`."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpc.adaptation.anomalies.config import AnomalyConfig
from cpc.cli.flags import AnyModel, Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import as_table, beside_run
from encoders.io.files import write_atomically
from encoders.messages import counted

TABLE_FILE, SCORES_FILE, MAPS_FILE = "anomalies.csv", "scores.csv", "maps.npy"
PRINTED_ROWS = 5


@dataclass(frozen=True)
class Flags:
    """Rank the stretches or images that are least like normal data. No labels are needed."""

    run: AnyModel
    own: OwnModules
    search: AnomalyConfig
    out: Path
    """A folder for anomalies.csv, a picture, and the score of every window or patch."""
    overwrite: Overwrite = False


def run(flags: list[str]) -> None:
    """Run `cpc anomalies` with these flags."""
    chosen = parse_flags(Flags, flags, "anomalies")
    # After --help, because these import torch.
    import numpy as np

    from cpc.adaptation.anomalies.search import find_anomalies
    from cpc.report.anomalies import PICTURE_FILE, draw_anomalies
    from cpc.runtime.outputs import claim, write_csv
    from encoders.models.build import as_model
    from encoders.models.storage import fingerprint

    out, model = chosen.out.expanduser(), as_model(chosen.own.open(chosen.run))
    claim(out, [TABLE_FILE, SCORES_FILE, MAPS_FILE, PICTURE_FILE], chosen.overwrite)
    found = find_anomalies(model, chosen.search)
    for name, table in {TABLE_FILE: found.ranked, SCORES_FILE: found.windows}.items():
        if table is not None:
            write_csv(out / name, list(table.columns), table.itertuples(index=False))
    if found.maps is not None:
        np.save(content := io.BytesIO(), found.maps)
        write_atomically(out / MAPS_FILE, content.getvalue())
    picture = draw_anomalies(found, fingerprint(model))
    for place in filter(None, (out / PICTURE_FILE, beside_run(chosen.run, PICTURE_FILE))):
        write_atomically(place, picture)
    print(f"The threshold is {found.threshold:.2f}, from {found.normal}.")
    print(f"This data gives {counted(int(found.ranked.alarm.sum()), 'alarm')}. The highest scores are:")
    rows = found.ranked[:PRINTED_ROWS].to_dict("records")
    print(
        "\n".join(as_table([{str(name): _shown(name, value) for name, value in row.items()} for row in rows]))
    )
    print(f"The table is in {out / TABLE_FILE}, and the picture in {out / PICTURE_FILE}")


def _shown(name: object, value: Any) -> str:
    if name == "path":
        return Path(value).name
    return (
        "yes" * value
        if isinstance(value, bool)
        else f"{value:,.2f}"
        if isinstance(value, float)
        else str(value)
    )
