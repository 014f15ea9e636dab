"""The `cpc` command."""

import keyword
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module, metadata
from types import ModuleType
from typing import Any

from cpc.cli.process import set_up_process
from cpc.runtime.console import ConsoleHandler, console
from encoders.errors import InputError, InputWarning

COMMANDS = {
    "train": "Pretrain an encoder on unlabelled recordings, images, series or tokens.",
    "probe": "Score a model's features beside what you could use instead.",
    "report": "Write a page that shows what runs have learned, and whether it helped.",
    "compare": "Set several runs side by side in one table.",
    "sweep": "Train and probe a grid of settings and seeds, on every GPU.",
    "audit": "Check that a model cannot cheat.",
    "fewshot": "Measure how accuracy grows with the labels per class, beside the controls.",
    "adapt": "Turn a run and a few labels into a saved predictor.",
    "predict": "Apply a predictor to new items, or along long recordings.",
    "suggest": "List the unlabelled items whose labels would help a predictor most.",
    "anomalies": "Rank the stretches or images that are least like normal data.",
    "head": "Train an in-context head without labels, or explain what one computes.",
    "embed": "Write the features of many items.",
    "search": "Build an index, and find items like a given one.",
    "units": "Turn features into discrete units, by k-means.",
    "abx": "Measure how well features tell phones apart.",
    "export": "Write a small model folder to share, or a model or predictor as an ONNX file.",
    "import": "Convert a checkpoint of CPC_audio.",
    "cache": "List the caches of decoded data, or prune them.",
    "dataset": "Download or find a public data set, and write its manifest.",
}
HOW_TO_CONTINUE = {
    "train": " The same command with --resume continues from the last checkpoint.",
    **dict.fromkeys(("embed", "sweep", "dataset"), " The same command continues from here."),
}
USAGE = "usage: cpc COMMAND [--help], or cpc --version\n\n" + "\n".join(
    f"  {name:11}{text}" for name, text in COMMANDS.items()
)


def command_module(command: str) -> ModuleType:
    """Import a command's module, which has a function `run(flags)`."""
    return import_module(f"cpc.cli.{command}{'_' * keyword.iskeyword(command)}")


def installed_version() -> str:
    """Give the answer to --version."""
    try:
        return f"cpc-trainer {metadata.version('cpc-trainer')}"
    except metadata.PackageNotFoundError:
        return "cpc-trainer, from a checkout that is not installed"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 1 for a failed check, and 2 for a user's mistake."""
    command, *flags = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return 0
    if command == "--version":
        print(installed_version())
        return 0
    set_up_process()
    logger, handler = logging.getLogger("cpc"), ConsoleHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    show_as_before = warnings.showwarning
    warnings.showwarning = partial(_show_warning, show_as_before)
    try:
        if command not in COMMANDS:
            raise InputError(f"There is no command {command!r}. Choose from {', '.join(COMMANDS)}.")
        return int(command_module(command).run(flags) or 0)
    except InputError as error:
        console().print(f"Error: {error.with_flags}")
        return 2
    except BrokenPipeError:
        return 141  # As for any program whose reader, such as `head`, has left.
    except OSError as error:
        console().print(f"Error: {error.filename or 'A write failed'}: {error.strerror or error}.")
        return 2
    except KeyboardInterrupt:
        console().print(f"Interrupted.{HOW_TO_CONTINUE.get(command, '')}")
        return 130
    finally:
        logger.removeHandler(handler)
        warnings.showwarning = show_as_before


def _show_warning(otherwise: Callable[..., None], message: Warning | str, *place: Any, **more: Any) -> None:
    if isinstance(message, InputWarning):
        logging.getLogger("cpc").warning("%s", message)
    else:
        otherwise(message, *place, **more)
