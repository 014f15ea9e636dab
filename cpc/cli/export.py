"""`cpc export`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from cpc.cli.flags import Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from encoders.errors import InputError


@dataclass(frozen=True)
class Flags:
    """Write a run's model as a small folder with a model card, or a model or a predictor as an ONNX file."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run, a model folder, or the --out of cpc adapt."""
    own: OwnModules
    out: Path
    """A folder, or a file whose name ends in .onnx."""
    timm: bool = False
    """Write only an image model's ResNet, as a folder that timm loads, with torchvision's names."""
    stream: bool = False
    """Write the form of a predictor that takes chunks of any size, and takes and returns a state."""
    seconds: float | None = None
    """The length of a predictor's sliding window. None is its own, or the usual length of its clips."""
    overwrite: Overwrite = False


def run(flags: list[str]) -> None:
    """Run `cpc export` with these flags."""
    chosen = parse_flags(Flags, flags, "export")
    # After --help, because these import torch.
    from cpc.adaptation.predictor_folder import is_predictor, load_parts
    from cpc.sharing.folder import export_folder
    from cpc.sharing.onnx_file import export_onnx
    from cpc.sharing.onnx_predictor import export_predictor
    from cpc.sharing.timm_folder import export_timm

    is_onnx = (out := chosen.out.expanduser()).suffix.lower() == ".onnx"
    if chosen.timm and is_onnx:
        raise InputError("--timm writes a folder, not an ONNX file. Leave it out, or choose another --out.")
    if (predicts := is_predictor(chosen.run)) and not is_onnx:
        raise InputError(f"{chosen.run} is a predictor, which exports only to ONNX. End --out in .onnx.")
    if not predicts and (chosen.stream or chosen.seconds is not None):
        raise InputError("--stream and --seconds are for a predictor. Give the --out of cpc adapt.")
    if chosen.timm:
        architecture = export_timm(chosen.own.open(chosen.run), out, chosen.overwrite)
        print(f"Wrote {out}. It holds a {architecture} without a classifier.")
    elif is_onnx:
        import torch.onnx  # noqa: F401 (torch sets its loggers' levels on import)

        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        if predicts:
            parts = load_parts(Path(chosen.run).expanduser(), chosen.own.build())
            error = export_predictor(parts, out, chosen.overwrite, chosen.stream, chosen.seconds)
        else:
            error = export_onnx(chosen.own.open(chosen.run), out, chosen.overwrite)
        print(f"Wrote {out}. On noise, ONNX Runtime is within {error:.1g} of torch.")
    else:
        export_folder(chosen.own.open(chosen.run), out, chosen.overwrite)
        print(f"Wrote {out}. Add the data and the licence to its README.md before you share it.")
