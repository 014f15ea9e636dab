"""The settings of a probe, and of ABX."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cpc.data.config import DataConfig
from cpc.runtime.settings import Device
from encoders.errors import InputError, require_choices, require_range
from encoders.kinds import Layer, Pooling

PROBE_FILE = "probe.json"


@dataclass(frozen=True)
class ProbeConfig:
    """Says what to probe, and against which labels."""

    source: DataConfig = field(default_factory=DataConfig)
    label: str | None = None
    """The column to predict: by default label, else folder. With --segments, its column or TextGrid tier."""
    segments: Path | None = None
    """Labels in time: a table (utterance, start, end, label), a CTM file, the paper's frame labels, or
    TextGrid, PHN, Raven or Audacity files or a folder of them."""
    layer: Layer | None = None
    """context, latent, or the number of a pretrained model's block. By default, validation chooses."""
    pool: Pooling | None = None
    """none classifies every frame or patch, and is the default for labels that change in time. Otherwise
    validation chooses. mean gives a row for each recording, segment or image; std and max add a sequence's
    deviation and maximum; 2x2 joins an image's quarters; and cls is a pretrained ViT's class token."""
    against: tuple[str, ...] = ()
    """Other models to score, alone and joined with this one. NAME:LAYER or NAME:LAYER:POOL fixes those."""
    image_size: int | None = None
    """For pretrained models, a smaller size than their own, which is faster."""
    folds: str | None = None
    """Cross-validate: each value of this column is the test once, and the splits are ignored."""
    solver: Literal["auto", "lbfgs", "lda", "sgd", "knn"] = "auto"
    """lbfgs fits logistic regression to convergence, in memory. lda has a closed form, for many classes. sgd
    is the paper's protocol, from disk. auto goes by size. knn lets the nearest training rows vote."""
    sgd_steps: int | None = None
    """None is 136 passes, as in the paper, but from 850 to 85,000 steps."""
    max_frames: int | None = None
    """With --pool none, use a fixed random sample of at most this many frames of each split."""
    label_separator: str | None = None
    """What divides several labels in one cell, such as a comma, or none. By default, the labels tell."""
    device: Device = "auto"

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "sgd_steps max_frames", 1)
        require_range(self, "image_size", 16, 1024)


@dataclass(frozen=True)
class AbxConfig:
    """Says which triphones are compared."""

    source: DataConfig = field(default_factory=DataConfig)
    item: Path | None = None
    """An .item file, as ZeroSpeech and Libri-Light have."""
    segments: Path | None = None
    """Phone alignments instead. The speaker is --group, or else the column speaker or folder."""
    label: str | None = None
    """The column or TextGrid tier of --segments."""
    layer: Layer = "context"
    """context, latent, or the number of a pretrained model's block."""
    split: Literal["train", "val", "test"] | None = None
    """Use only this split. None uses all the data."""
    max_items: int | None = 10
    """Sample at most so many items of one phone, context and speaker. None takes them all."""
    max_speakers: int | None = 5
    """Across speakers, draw X from at most so many others. None takes them all."""
    device: Device = "auto"

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "max_items", 2)
        require_range(self, "max_speakers", 1)
        if (self.item is None) == (self.segments is None):
            raise InputError("Give either --item or --segments: they say where the phones are.")
