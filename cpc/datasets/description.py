"""What each public data set provides, and the flags that all share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import tyro

Row = tuple[Path, Mapping[str, str]]
"""A file and its cells: `split`, `label`, then the data set's own columns, in the same order in every row."""


@dataclass(frozen=True)
class Options:
    """Says where a data set is, and where its manifest goes."""

    root: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="ROOT")]
    """The data set's folder, or its parent."""
    out: Path | None = None
    """The manifest to write. The default is ROOT/manifest.tsv."""
    overwrite: bool = False
    """Replace files from an earlier run that differ."""

    @property
    def folder(self) -> Path:
        """This is ROOT as an absolute path."""
        return self.root.expanduser().resolve()

    @property
    def manifest(self) -> Path:
        """This is the file to write."""
        return (self.out or self.root / "manifest.tsv").expanduser()


@dataclass(frozen=True)
class DownloadOptions(Options):
    """These are the options of a data set that can be downloaded."""

    download: bool = False
    """Download the data set into ROOT, unless it is there."""


class DataSet(NamedTuple):
    """Describes one public data set. Its module has this as `DATA_SET`."""

    options: type[Options]
    list_rows: Callable[[Any], Iterable[Row]]
    official: Mapping[str, int]
    """The full size of each split."""
    training_flags: str = ""
