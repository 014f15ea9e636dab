"""The settings of `cpc adapt` and `cpc fewshot`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cpc.data.config import DataConfig
from cpc.runtime.settings import Device
from encoders.errors import InputError, flag, require_choices, require_range
from encoders.kinds import Layer, VectorPooling

HEADS = ("ridge", "prototypes", "logistic", "gaussian")
LEAST_TUNE_STEPS = 50


@dataclass(frozen=True)
class TuningConfig:
    """Describes fine-tuning. Without it, the model stays frozen."""

    fine_tune: Literal["none", "last", "all"] = "none"
    """Train the last --blocks of the model, or all of it."""
    blocks: int = 1
    """For --fine-tune last: transformer or residual blocks, or else layers."""
    loss: Literal["prototypical", "cross-entropy", "supcon"] | None = None
    """None is cross-entropy from 20 labels a class on, and else prototypical. supcon is the supervised
    contrastive loss. Regression always uses the squared error."""
    tune_steps: int | None = None
    """Updates of each fine-tuning. None is ten passes over the labels, but from 50 to 2,000 updates."""
    learning_rates: tuple[float, ...] = (1e-4, 5e-4, 2.5e-3)
    """Each is tried on a held-out part of the labels, and the best is used."""
    base: tuple[Path, ...] = ()
    """Labelled data of other classes. Fine-tuning then runs on episodes of those, not on the few labels."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "blocks tune_steps", 1)
        if not self.learning_rates or not all(0 < rate < 1 for rate in self.learning_rates):
            raise InputError("--learning-rates must be one or more numbers between 0 and 1.")
        for name in ("blocks", "loss", "tune_steps", "learning_rates", "base"):
            usual = (getattr(TuningConfig, name), "prototypical", LEAST_TUNE_STEPS * (name == "tune_steps"))
            if self.fine_tune == "none" and getattr(self, name) not in usual:
                raise InputError(f"{flag(name)} is for fine-tuning. Add --fine-tune last or --fine-tune all.")


@dataclass(frozen=True)
class AdaptConfig:
    """Describes the labels, the features and the head."""

    source: DataConfig = field(default_factory=DataConfig)
    label: str | None = None
    """The column to predict: by default label, else folder. With --segments, its column or tier."""
    task: Literal["classes", "regression"] | None = None
    """What labels that are numbers mean. None goes by their values, where those tell."""
    segments: Path | None = None
    """Marks in long recordings: Raven selection tables, Audacity labels, or what the probe's flag takes."""
    background: str | None = None
    """The class that is never an event: the unmarked time of marked recordings, or a class of clips. If no
    clip has this label, those with an empty label get it."""
    seconds: float | None = None
    """The window for labels in time. None is the usual length of a mark. Untimed rows count as seconds."""
    head: str = "ridge"
    """ridge, prototypes, logistic, gaussian, or the folder of a head from cpc head train."""
    refine: bool = False
    """Also learn from the unlabelled items, which must be mostly of the same classes."""
    unlabelled: tuple[Path, ...] = ()
    """Further items, for the features' mean and scale and for --refine."""
    layer: Layer | None = None
    """context, latent, or the number of a pretrained model's block. By default it is the last layer, but
    latent for images with a causal context."""
    pool: VectorPooling | None = None
    """As in the probe. By default it is mean, but mean-max for the audio presets with --context-skip,
    mean-std for series, 2x2 for small models of images, and cls for a pretrained ViT."""
    against: tuple[str, ...] = ()
    """Other models to score, alone and joined with this one. NAME:LAYER or NAME:LAYER:POOL chooses those."""
    image_size: int | None = None
    """For pretrained models, a smaller size than their own, which is faster."""
    tuning: TuningConfig = field(default_factory=TuningConfig)
    label_separator: str | None = None
    """What divides several labels in one cell, such as a comma, or none. By default, the labels tell."""
    seed: int = 0
    """Decides the episodes, folds and fine-tuning."""
    device: Device = "auto"

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "seconds", 0, 1e9, above=True)
        require_range(self, "image_size", 16, 1024)
        require_range(self, "seed", 0, 2**32 - 1)
        if self.head not in HEADS and (self.refine or self.image_size or self.tuning.fine_tune != "none"):
            raise InputError(
                "A trained --head knows only the features that it was made for. Leave out --refine, "
                "--image-size and --fine-tune."
            )
        if self.background == "":
            raise InputError("--background needs a name for its class, such as --background noise.")


@dataclass(frozen=True)
class PredictorConfig:
    """Describes what only a predictor has."""

    features: str = "auto"
    """The row whose features the predictor uses: model, classic, untrained, input, another model's NAME as
    for --against, or model+ before classic, input or a NAME. auto is the best that exports to ONNX."""
    keep: float = 0.97
    """The share of new items of the classes that are not to be called unknown. 1 calls nothing unknown."""

    def __post_init__(self) -> None:
        require_range(self, "keep", 0.5, 1)


@dataclass(frozen=True)
class FewShotConfig:
    """Describes the episodes."""

    method: AdaptConfig = field(default_factory=AdaptConfig)
    shots: tuple[str, ...] = ()
    """Labels per class, or all. By default, those of 1 2 5 10 20 all that the data allows."""
    ways: int | None = None
    """Classes per episode. None is all of them, up to 20."""
    queries: int = 15
    """At most so many items of each class are scored in an episode, but 500 for --shots all."""
    episodes: int | None = None
    """For each number of shots. None is 200, or 3 if each is fine-tuned. --shots all runs at most 10."""
    scratch: bool = True
    """With fine-tuning, also train the same network from scratch, as its control."""

    def __post_init__(self) -> None:
        require_range(self, "ways", 2)
        require_range(self, "queries episodes", 1, 100_000)
        if not all(each == "all" or (each.isdecimal() and int(each)) for each in self.shots):
            raise InputError("--shots takes whole numbers from 1 on, and all.")
