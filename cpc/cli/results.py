"""How a command hands over its result."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

from cpc.cli.flags import require_file_name
from cpc.evaluation.wording import costs, gain_in_points, metric_of, short_title
from cpc.runtime.console import speaks
from encoders.errors import InputError
from encoders.io.files import write_json

JsonFile = Annotated[Path | None, tyro.conf.arg(help="Also write the results to this file.")]


def write_result(text: str, result: Any, json: Path | None) -> None:
    """Print the text, and write the result as JSON if a file is given."""
    if not speaks():
        return
    print(text)
    if json is not None:
        json.expanduser().parent.mkdir(parents=True, exist_ok=True)
        write_json(json.expanduser(), result)


def require_picture_name(path: Path | None) -> None:
    """Refuse a --plot whose format cannot be written."""
    require_file_name(path, "--plot")
    if path is not None and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot {path} must end in .png, .svg or .pdf.")


def write_picture(figure: Any, path: Path) -> None:
    """Save a figure, and say where it is."""
    path.expanduser().parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path.expanduser(), dpi=150)
    print(f"The figure is in {path}")


def as_table(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """Set rows of text under their keys, with the first column to the left. Empty columns are left out."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [names, *([row[name] for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    ]


def accuracy_table(
    rows: Mapping[str, Mapping[str, Any]], protocol: Mapping[str, Any], with_f1: bool
) -> list[str]:
    """Set the rows of a comparison under each other. The gains are those of the first."""
    first, (key, metric) = next(iter(rows)), metric_of(protocol)
    return as_table(
        [
            {
                "features": short_title(name, protocol),
                metric: f"{row[key]:.1%}",
                "macro F1": f"{row['macro_f1']:.3f}" * with_f1,
                "gain over it (95%)": gain_in_points(row["gain"]) * (name != first),
                **costs(row, protocol),
            }
            for name, row in rows.items()
        ]
    )


def beside_run(run: str, name: str) -> Path | None:
    """Give the place of a result in a run's folder, or None for a folder that is not ours to write in."""
    from encoders.models.build import is_own_folder  # It imports torch.

    folder = Path(run).expanduser()
    return folder / name if is_own_folder(run) and os.access(folder, os.W_OK) else None
