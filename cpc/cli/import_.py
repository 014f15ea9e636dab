"""`cpc import`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from cpc.cli.flags import Overwrite, parse_flags


@dataclass(frozen=True)
class Flags:
    """Convert a checkpoint of facebookresearch/CPC_audio into a model folder."""

    checkpoint: tyro.conf.Positional[Path]
    """A .pt file, or the folder of a run, whose newest checkpoint is taken."""
    out: Path
    """The model folder."""
    overwrite: Overwrite = False


def run(flags: list[str]) -> None:
    """Run `cpc import` with these flags."""
    chosen = parse_flags(Flags, flags, "import")
    from cpc.sharing.cpc_audio import import_checkpoint  # After --help, because it imports torch.

    model = import_checkpoint(chosen.checkpoint.expanduser(), chosen.out.expanduser(), chosen.overwrite)
    print(
        f"Wrote {chosen.out}: latents of {model.latent_dim}, under a {model.spec.network.context} of "
        f"{model.context_dim}."
    )
