"""`cpc embed`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cpc.cli.flags import AnyModel, Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.data.config import DataConfig
from cpc.runtime.console import speaks
from cpc.runtime.settings import Device
from encoders.errors import InputError
from encoders.kinds import Layer, Pooling
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """Write each item's features as a .npy file, with an index. The same command resumes."""

    run: AnyModel
    own: OwnModules
    source: DataConfig
    out: Path
    """The folder for the features."""
    layer: Layer | None = None
    """context, latent, or the number of a pretrained model's block. By default it is the last layer, but
    latent for images with a causal context."""
    pool: Pooling = "none"
    """none keeps every frame or patch, mean gives one vector, std and max add a sequence's deviation and
    maximum, 2x2 joins an image's quarters, and cls is a pretrained ViT's class token."""
    surprise: bool = False
    """Also write how far each frame was from the model's prediction. For tokens, that is -log p."""
    start_from: Literal["marginal", "uniform", "stationary"] = "marginal"
    """For the surprise of tokens, the distribution of a sequence's first ones."""
    device: Device = "auto"
    overwrite: Overwrite = False

    def __post_init__(self) -> None:
        if self.start_from != "marginal" and not self.surprise:
            raise InputError("--start-from is for --surprise. Add that, or leave it out.")


def run(flags: list[str]) -> None:
    """Run `cpc embed` with these flags."""
    chosen = parse_flags(Flags, flags, "embed")
    from cpc.features.embedding import INDEX_FILE, embed_all  # After --help, because it imports torch.

    out = chosen.out.expanduser()
    written, kept = embed_all(
        chosen.own.open(chosen.run),
        chosen.source,
        out,
        chosen.layer,
        chosen.pool,
        chosen.device,
        chosen.overwrite,
        chosen.start_from if chosen.surprise else None,
    )
    if speaks():
        earlier = f", and kept {kept:,} from before" if kept else ""
        what = "features and surprise" if chosen.surprise else "features"
        print(
            f"Wrote the {what} of {counted(written, 'item')}{earlier}. They are listed in {out / INDEX_FILE}"
        )
