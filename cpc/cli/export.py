"""`cpc export`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from cpc.cli.flags import Overwrite, RunFolder, parse_flags
from cpc.cli.own_modules import OwnModules


@dataclass(frozen=True)
class Flags:
    """Write a run's model as a small folder with a model card, or as an ONNX file."""

    run: RunFolder
    own: OwnModules
    out: Path
    """A folder, or a file whose name ends in .onnx."""
    overwrite: Overwrite = False


def run(flags: list[str]) -> None:
    """Run `cpc export` with these flags."""
    chosen = parse_flags(Flags, flags, "export")
    # After --help, because these import torch.
    from cpc.sharing.folder import export_folder
    from cpc.sharing.onnx_file import export_onnx

    if (out := chosen.out.expanduser()).suffix.lower() == ".onnx":
        import torch.onnx  # noqa: F401 (torch sets its loggers' levels on import)

        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        error = export_onnx(chosen.own.open(chosen.run), out, chosen.overwrite)
        print(f"Wrote {out}. On noise, ONNX Runtime is within {error:.1g} of torch.")
    else:
        export_folder(chosen.own.open(chosen.run), out, chosen.overwrite)
        print(f"Wrote {out}. Add the data and the licence to its README.md before you share it.")
