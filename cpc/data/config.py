"""Settings for finding data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from encoders.errors import require_choices
from encoders.io.tables.reading import Reading


@dataclass(frozen=True)
class DataConfig:
    """Says where the data is, and how it is split."""

    data: tuple[Path, ...] = ()
    """Folders, files, tables, arrays, or manifests (CSV, TSV or JSON Lines with a path column)."""
    group: str | None = None
    """The column whose values are kept whole in splits, such as speaker. None makes each file a group."""
    train_split: Path | None = None
    """A list of utterance ids, one per line, that form the training split."""
    test_split: Path | None = None
    """A list of utterance ids, one per line, that form the test split."""
    cache_dir: Path | None = None
    """Where decoded data is kept. None is $CPC_CACHE_DIR, or else the user's cache folder."""
    cache: Literal["auto", "on", "off"] = "auto"
    """Decode the data once, or each time that it is used. auto caches all audio, and 4 GiB of images."""
    knows_layouts: Annotated[bool, tyro.conf.Suppress] = True
    """It is false while a run of the first release resumes, which took no split from names or metadata."""
    reading: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        require_choices(self)
