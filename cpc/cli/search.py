"""`cpc search`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cpc.cli.flags import AnyModel, Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import JsonFile, write_result
from cpc.data.config import DataConfig
from cpc.runtime.settings import Device
from encoders.errors import InputError, require_range
from encoders.kinds import Layer
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """Build an index from --data, and find the clips or images in it that are most like each --query."""

    run: AnyModel
    own: OwnModules
    source: DataConfig
    index: Path
    """The folder of the index."""
    layer: Layer | None = None
    """context, latent, or the number of a pretrained model's block. By default it is the last layer, but
    latent for images with a causal context."""
    pool: Literal["none", "mean", "2x2", "cls"] | None = None
    """What is indexed: none is every frame or patch, and mean every item. By default, windows of
    sequences, and whole images."""
    seconds: float | None = None
    """The length of those windows. None is 1 for audio, and 16 frames for series and tokens."""
    exact: bool = False
    """Search exactly, however large the index is."""
    query: tuple[Path, ...] = ()
    """Recordings or images to look for."""
    start: float | None = None
    """Use only the query from this second on, counted from its own start."""
    end: float | None = None
    """Use only the query up to this second."""
    patch: tuple[int, int] | None = None
    """In an index of patches, the row and column of the query's patch. None is their mean."""
    top: int = 10
    """Results for each query."""
    device: Device = "auto"
    overwrite: Overwrite = False
    json: JsonFile = None

    def __post_init__(self) -> None:
        require_range(self, "top", 1, 1000)
        require_range(self, "start end", 0)
        require_range(self, "seconds", 0, 600, above=True)
        if not self.source.data and not self.query:
            raise InputError("Give --data to build the index, or --query to search it.")
        if not self.source.data and (self.pool or self.seconds or self.exact):
            raise InputError(
                "--pool, --seconds and --exact decide how an index is built, so they need --data."
            )


def run(flags: list[str]) -> None:
    """Run `cpc search` with these flags."""
    chosen = parse_flags(Flags, flags, "search")
    # After --help, because these import torch.
    from cpc.features.indexing import write_index
    from cpc.features.search import Index
    from cpc.runtime.device import choose_device
    from encoders.models.build import load

    folder, device = chosen.index.expanduser(), choose_device(chosen.device)
    model = load(chosen.run, **chosen.own.build()._asdict()).to(device)
    if chosen.source.data:
        options = (chosen.layer, chosen.pool, chosen.seconds, chosen.exact, chosen.overwrite, device)
        count = write_index(model, chosen.run, chosen.source, folder, *options)
        print(f"Indexed {counted(count, 'vector')} in {folder}")
    if chosen.query:
        index = Index(folder, model, chosen.layer, chosen.source.reading.given())
        results = {
            str(query): index.like(query, chosen.top, chosen.start, chosen.end, chosen.patch)
            for query in chosen.query
        }
        lines = [line for query, hits in results.items() for line in (f"Like {query}:", *map(_line, hits))]
        write_result("\n".join(lines), results, chosen.json)


def _line(hit: dict[str, Any]) -> str:
    place = f"  {hit['start']:.2f} to {hit['end']:.2f} s" if "start" in hit else ""
    place += "  row {}, column {}".format(*hit["patch"]) if "patch" in hit else ""
    return f"  {hit['similarity']:6.3f}  {hit['path']}{place}"
