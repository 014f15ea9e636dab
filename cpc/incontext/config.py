"""The settings of `cpc head train`."""

from dataclasses import dataclass, field
from typing import Literal

from cpc.data.config import DataConfig
from cpc.runtime.settings import Device
from encoders.errors import InputError, require_choices, require_range
from encoders.kinds import Layer, VectorPooling

ATTENTION_HEADS = 4


@dataclass(frozen=True)
class HeadSpec:
    """Describes the prior and the network."""

    prior: Literal["gaussian", "linear", "gp", "network", "embeddings"] | None = None
    """Gaussian classes, linear regression, Gaussian processes, small random networks, or tasks on the run's
    own embeddings. None is linear for a causal head, embeddings with --data, and else gaussian or gp."""
    task: Literal["classes", "regression"] | None = None
    """For network and embeddings, which give either. None is regression for network, else classes."""
    architecture: Literal["set", "causal"] = "set"
    """set reads the labelled rows in no order. causal reads x1, y1, x2 and so on, and only regresses."""
    dim: int = 8
    """Inputs of a task. With --run, a set head takes the run's width, and a causal one so many components."""
    noise_deviation: float | None = None
    """The deviation of the prior's noise. None leaves it unknown, and draws it for each task."""
    max_rows: int = 50
    """The largest number of labelled rows."""
    max_ways: int = 5
    """The most classes in a training task. The head takes any number."""
    width: int = 48
    """Of the transformer."""
    depth: int = 2
    """Layers of the transformer."""
    steps: int = 2000
    """Updates, each on fresh tasks."""
    batch_size: int = 16
    """Tasks per update."""
    learning_rate: float = 4e-3
    """AdamW's peak rate. The blocks' matrices are trained by Muon, at three times that."""
    seed: int = 0
    """Decides the initial weights and the tasks."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "dim", 1, 64)
        require_range(self, "max_rows", 4, 1024)
        require_range(self, "max_ways", 2, max(self.max_rows, HeadSpec.max_ways))
        require_range(self, "width depth batch_size", 1, 4096)
        require_range(self, "noise_deviation learning_rate", 0, 100, above=True)
        require_range(self, "steps", 0)
        require_range(self, "seed", 0, 2**32 - 1)
        if self.width % ATTENTION_HEADS:
            raise InputError(f"--width must be a multiple of {ATTENTION_HEADS}.")


@dataclass(frozen=True)
class HeadConfig:
    """Train a head that predicts from a few labelled rows in one forward pass. No label is read."""

    spec: HeadSpec = field(default_factory=HeadSpec)
    run: str | None = None
    """The run or pretrained backbone whose features the head is for."""
    source: DataConfig = field(default_factory=DataConfig)
    layer: Layer | None = None
    """As in cpc adapt."""
    pool: VectorPooling | None = None
    """As in cpc adapt."""
    seconds: float | None = None
    """Embed windows of this length instead of whole recordings, as for labels in time."""
    device: Device = "auto"

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "seconds", 0, 1e9, above=True)
        if self.run is None and (self.source.data or self.layer or self.pool or self.seconds):
            raise InputError("--data, --layer, --pool and --seconds say how a run embeds. Give --run too.")
