"""How a command hands over its result."""

from pathlib import Path
from typing import Annotated, Any

import tyro

from cpc.runtime.console import speaks
from encoders.errors import InputError
from encoders.io.files import write_json

JsonFile = Annotated[Path | None, tyro.conf.arg(help="Also write the results to this file.")]


def require_file_name(path: Path | None, flag: str) -> None:
    """Refuse a folder in place of a file. Call it before the work, so that none is lost."""
    if path is not None and path.expanduser().is_dir():
        raise InputError(f"{flag} {path} is a folder. Give a file name.")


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
