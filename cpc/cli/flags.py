"""Derive a command's flags from its settings."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Annotated, TypeVar

import tyro

from encoders.errors import InputError, flag

T = TypeVar("T")

RunFolder = Annotated[
    tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN", help="The run or model folder.")
]
AnyModel = Annotated[
    tyro.conf.Positional[str],
    tyro.conf.arg(
        metavar="MODEL", help="A run, a model folder, or the name of a model on the Hugging Face Hub."
    ),
]
Overwrite = Annotated[bool, tyro.conf.arg(help="Replace what this command wrote there before.")]


def parse_flags(
    kind: type[T], flags: Sequence[str], command: str, default: T | None = None, about: str | None = None
) -> T:
    """Parse flags into a dataclass.

    Nested settings become flat flags. A flag that does not parse exits with status 2.
    """
    if sum(each.partition("=")[0] == "--data" for each in flags) > 1:
        raise InputError("Give --data once, followed by all the paths: --data first second.")
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            chosen = tyro.cli(
                kind,
                args=["--help" if each == "--help-all" else each for each in flags],
                prog=f"cpc {command}",
                description=about,
                default=tyro.MISSING_NONPROP if default is None else default,
                config=(tyro.conf.OmitArgPrefixes,),
            )
    except SystemExit as stop:
        # tyro would box and wrap the settings' own messages, which should read like every other error.
        cause: BaseException | None = stop
        while cause := cause and cause.__context__:
            if isinstance(cause, InputError):
                raise cause from None
        sys.stderr.write(complaint.getvalue())
        raise
    require_file_name(getattr(chosen, "json", None), "--json")
    for name in ("out", "json"):
        if isinstance(place := getattr(chosen, name, None), Path):
            from cpc.runtime.outputs import require_writable  # After --help, because it imports torch.

            require_writable(place.expanduser(), flag(name))
    return chosen


def require_file_name(path: Path | None, flag: str) -> None:
    """Refuse a folder in place of a file. Call it before the work, so that none is lost."""
    if path is not None and path.expanduser().is_dir():
        raise InputError(f"{flag} {path} is a folder. Give a file name.")
