"""Derive a command's flags from its settings."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import Annotated, TypeVar

import tyro

from encoders.errors import InputError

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
    if sum(flag.partition("=")[0] == "--data" for flag in flags) > 1:
        raise InputError("Give --data once, followed by all the paths: --data first second.")
    complaint = io.StringIO()
    try:
        with redirect_stderr(complaint):
            return tyro.cli(
                kind,
                args=["--help" if flag == "--help-all" else flag for flag in flags],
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
