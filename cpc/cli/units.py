"""`cpc units`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpc.cli.flags import AnyModel, Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.runtime.settings import Device
from encoders.errors import InputError, require_range
from encoders.kinds import Layer
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """Turn every frame into a discrete unit, by k-means, and write them in the ZeroSpeech format."""

    run: AnyModel
    own: OwnModules
    source: DataConfig
    out: Path
    """The folder for the units and their centres."""
    units: int | None = None
    """How many different units there are. None is 50."""
    centres: Path | None = None
    """Use the centres in this earlier --out, instead of fitting new ones."""
    layer: Layer | None = None
    """context, latent, or the number of a pretrained model's block. By default it is the last layer, but
    latent for images with a causal context."""
    label: str | None = None
    """The labels to compare the units with, as for cpc probe."""
    segments: Path | None = None
    """Labels in time, as for cpc probe."""
    device: Device = "auto"
    overwrite: Overwrite = False

    def __post_init__(self) -> None:
        require_range(self, "units", 2, 20_000)
        if self.units and self.centres:
            raise InputError("--centres already decides the number of units. Leave --units out.")


def run(flags: list[str]) -> None:
    """Run `cpc units` with these flags."""
    chosen = parse_flags(Flags, flags, "units")
    from cpc.evaluation.units import UNITS_FILE, write_units  # After --help, because it imports torch.

    config = ProbeConfig(chosen.source, chosen.label, chosen.segments, chosen.layer, device=chosen.device)
    out, centres = chosen.out.expanduser(), chosen.centres and chosen.centres.expanduser()
    print(
        describe(
            write_units(chosen.own.open(chosen.run), config, out, chosen.units, centres, chosen.overwrite)
        )
    )
    print(f"The units are in {out / UNITS_FILE}")


def describe(result: dict[str, Any]) -> str:
    """Put the result into words."""
    lines = [
        f"{counted(result['frames'], 'frame')} of {counted(result['items'], 'item')} use {result['used']} of "
        f"{result['units']} units, with a perplexity of {result['perplexity']:.1f}."
    ]
    if scores := result["scores"]:
        frames = counted(scores["frames"], "held-out frame" if scores["held_out"] else "frame")
        lines += [f"Against {result['label'] or 'the segments'}, on {frames}:", f"{'':12} purity    NMI"]
        for name in ("model", "untrained", "input", "chance"):
            title = "pretrained" if name == "model" else name
            lines.append(f"  {title:10} {scores[name]['purity']:6.1%} {scores[name]['nmi']:6.3f}")
    return "\n".join(lines)
