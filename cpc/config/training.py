"""The settings of a training run. Every leaf field is one flag, so leaf names are unique."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import tyro

from cpc.data.config import DataConfig
from cpc.modalities.audio.settings import AudioAugmentConfig
from cpc.modalities.image.settings import ImageAugmentConfig
from cpc.modalities.series.settings import SeriesAugmentConfig
from cpc.modalities.table import KINDS
from cpc.objective.negatives import Policy
from cpc.objective.table import OBJECTIVES, objective_name
from cpc.runtime.settings import Device, flatten
from encoders.errors import InputError, flag, require_choices, require_range
from encoders.kinds import Pooling
from encoders.models.description import CONFIG_FILE
from encoders.spec import ModelSpec

MAX_WINDOW_FRAMES = 4096
LENGTHS = ("steps", "minutes", "epochs")
TEACHER_SETTINGS = ("teacher_layers", "teacher_share", "teacher_horizon", "teacher_dim", "teacher_image_size")


def require_one_length(given: Iterable[str]) -> None:
    """Refuse more than one of --steps, --minutes and --epochs."""
    if len(flags := [flag(name) for name in given]) > 1:
        raise InputError(f"{flags[0]} and {flags[1]} both set the length of the run. Give one of them.")


@dataclass(frozen=True)
class ObjectiveConfig:
    """Says what is predicted, and against which negatives."""

    horizon: int = 12
    """Number of steps predicted: frames, or rows of patches."""
    first_step: int | None = None
    """The nearest step predicted. None is 1, but for images and series the first past the overlap."""
    present_weight: float = 0.0
    """Above 0, a context also picks out its own frame's latent in the targets' view, with this weight."""
    lasting_weight: float = 0.0
    """The weight of a slow task: each early context picks out the rest of its window among the batch's."""
    slow_share: float = 0.5
    """With --objective multiscale, the share of the loss that goes to predicting another window."""
    mask_share: float = 0.5
    """With --objective masked, about this share of the latents is hidden."""
    mask_span: int = 1
    """Targets in each hidden span, or along each side of a square. Those that overlap them are hidden too."""
    negatives: Literal[Policy, "auto"] = "recording"
    """Negatives from the own window or image, the target's row of patches, the own --group, the whole
    batch, or half own and half others. others and group-others leave the own window or image out.
    For speech, near ones give phones and far ones speakers. auto is the own window if it is long, and
    else the batch."""
    num_negatives: int | None = None
    """Size of the sample of negatives for each window or image. None takes them all."""
    local_negatives: bool = False
    """Under torchrun, draw negatives from each process's own share, instead of gathering them from all."""
    windows_per_group: int = 4
    """With --negatives group, how many windows or images of a batch are drawn from each group."""
    bank_size: int = 0
    """Past latents kept as further negatives."""
    bank_weight: float = 0.5
    """How much the whole bank counts in the softmax, relative to a window's other negatives."""
    bank_momentum: float = 0.0
    """Above 0, the bank is filled by a moving average of the encoder with this momentum, such as 0.99."""
    hard_negatives: int = 0
    """Above 0, each prediction meets only this many of the bank's entries: those that it scores highest."""
    similarity: Literal["dot", "cosine"] = "dot"
    """How a prediction is compared with a latent."""
    temperature: float | None = None
    """Divides the scores. None is the root of the scored width for dot, and 0.1 for cosine."""
    target_dim: int | None = None
    """Project the latents to this width before scoring them. None scores them as they are."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "horizon first_step num_negatives windows_per_group", 1, 1 << 20)
        require_range(self, "mask_share", 0.01, 0.95)
        require_range(self, "mask_span", 1, 256)
        require_range(self, "target_dim", 1, 16_384)
        require_range(self, "bank_size hard_negatives", 0, 1 << 20)
        require_range(self, "bank_momentum", 0, 1)
        require_range(self, "slow_share", 0, 0.95)
        require_range(self, "present_weight lasting_weight", 0, 100)
        require_range(self, "temperature bank_weight", 0, above=True)
        if self.bank_momentum and not self.bank_size:
            raise InputError("--bank-momentum fills a memory bank, so it needs --bank-size, such as 4096.")
        if self.hard_negatives and self.hard_negatives >= self.bank_size:
            raise InputError("--hard-negatives are mined from a memory bank, so give a larger --bank-size.")

    @property
    def policy(self) -> Policy:
        """This is where the negatives come from, once the data has settled `auto`."""
        return "recording" if self.negatives == "auto" else self.negatives

    @property
    def steps(self) -> range:
        """These are the distances that are predicted."""
        return range(self.first_step or 1, (self.first_step or 1) + self.horizon)


@dataclass(frozen=True)
class ScheduleConfig:
    """Says how long and how fast to learn."""

    steps: int = 1000
    """Optimiser updates. 0 saves the untrained network."""
    minutes: float | None = None
    """A time budget instead of --steps: a few updates are timed, and the resulting count is recorded."""
    epochs: float | None = None
    """Instead of --steps: draw this many times as many windows or images as the training split holds."""
    batch_size: int = 16
    """Windows or images per update, over all processes."""
    window_seconds: float | None = 1.28
    """Length of a training window of audio. None follows the frames. Shorter clips are padded and masked."""
    window_frames: int = 64
    """The same for series and tokens, in frames."""
    energy_power: float = 0.0
    """Draw windows in proportion to their energy to this power, to skip silence. 0.5 goes by amplitude."""
    learning_rate: float = 2e-3
    """AdamW's peak rate."""
    muon_rate: float | None = None
    """Train the weight matrices with Muon at this peak rate, such as 0.02. None leaves them to AdamW."""
    transformer_rate: float = 6e-4
    """Upper limit on AdamW's peak rate for a transformer context, which learns worse at a GRU's rate."""
    warmup: float = 0.05
    """Share of the updates over which the rate rises."""
    decay: Literal["linear", "none"] = "linear"
    """How the rate falls to zero after the warm-up."""
    weight_decay: float = 0.01
    """Decay of the weight matrices, per unit of their rate."""
    clip_norm: float | None = 1.0
    """Largest norm of the gradient. None leaves it unclipped."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "steps weight_decay", 0)
        require_range(self, "batch_size", 1, 65_536)
        require_range(self, "learning_rate muon_rate transformer_rate clip_norm", 0, above=True)
        require_range(self, "minutes epochs window_seconds", 0, 1_000_000, above=True)
        require_range(self, "warmup", 0, 1)
        require_range(self, "window_frames", 2, MAX_WINDOW_FRAMES)
        require_range(self, "energy_power", 0, 2)
        require_one_length(name for name in LENGTHS[1:] if getattr(self, name) is not None)


@dataclass(frozen=True)
class TransferConfig:
    """Says what a run takes from pretrained models."""

    teacher: str | None = None
    """Also predict this frozen model's features: a run, a model folder, or a name on the Hugging Face Hub."""
    teacher_layers: tuple[str, ...] = ()
    """The teacher's layers. By default, two later blocks of a transformer over time, and else its default."""
    teacher_share: float = 0.5
    """The share of the loss that goes to the teacher's features. With 1, they alone shape the model."""
    teacher_horizon: int = 2
    """A context picks out the teacher's present frame, and so many later ones."""
    teacher_dim: int = 128
    """The teacher's features are reduced to at most so many principal components."""
    teacher_image_size: int | None = None
    """The side at which a pretrained teacher sees images. None is its own."""
    teacher_digest: Annotated[str | None, tyro.conf.Suppress] = None
    """Of the teacher's weights, by which a run that resumes knows it."""
    init_blocks: int | None = None
    """Train only the last so many blocks of a pretrained model. None trains all of it."""
    adapter_rank: int = 0
    """Above 0, freeze a pretrained model, and train low-rank adapters (LoRA) of this rank in those blocks."""
    init_rate: float = 1e-5
    """AdamW's peak rate for a pretrained model's own weights."""
    built_on: Annotated[tuple[str, ...], tyro.conf.Suppress] = ()
    """Every model that this one has learned from, with its licence."""

    def __post_init__(self) -> None:
        require_range(self, "teacher_share", 0.01, 1)
        require_range(self, "teacher_horizon", 0, 64)
        require_range(self, "teacher_dim teacher_image_size init_blocks", 1, 4096)
        require_range(self, "adapter_rank", 0, 1024)
        require_range(self, "init_rate", 0, above=True)


@dataclass(frozen=True)
class RunConfig:
    """Says where the run goes and how it is watched. These may change when it resumes."""

    out: Path | None = None
    """The run folder."""
    preset: Annotated[str | None, tyro.conf.Suppress] = None
    """The preset that the settings started from. A run that named none resumes with the one that it got."""
    given: Annotated[tuple[str, ...] | None, tyro.conf.Suppress] = field(default=None, compare=False)
    """Where no preset was named, the settings that were."""
    resume: bool = False
    """Continue from the newest checkpoint in --out, or start afresh if it has none."""
    overwrite: bool = False
    """Replace the run in --out."""
    init: Path | None = None
    """Start from a run's model, or from a pretrained model of transformers or timm. Without --preset, a
    run's other settings are the defaults too."""
    device: Device = "auto"
    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16"] = "auto"
    """Of the products; their sums are always fp32. On CUDA, auto is tf32 for the small encoders, and else
    bf16, or fp16 with loss scaling where the card lacks it. On a CPU, it is bf16 where that is faster."""
    compile: bool = False
    """Wait for torch.compile first: on CUDA of the whole forward pass, and else of the encoder."""
    accumulate: int = 1
    """Compute each batch in this many parts, to save memory. Negatives then come from the own part."""
    recompute: int = 0
    """Activation checkpointing: keep the encoder's activations for only this many windows or images."""
    cuda_graphs: bool = True
    """On CUDA, capture an update once and replay it, instead of launching each kernel from Python."""
    workers: int | None = None
    """Processes that read batches. On CUDA, None is one per spare CPU, unless the corpus fits the card."""
    jpeg_decoder: Literal["cpu", "cuda"] = "cuda"
    """Who decodes uncached JPEG files in a run on CUDA: the workers, or the card."""
    log_every: int = 50
    """Updates between rows of metrics.jsonl."""
    validate_every: int = 500
    """Updates between validations."""
    probe_every: int = 0
    """Updates between quick linear probes on the validation split. 0 runs none."""
    probe_label: str | None = None
    """The --label of those probes. No gradient comes from it."""
    probe_segments: Path | None = None
    """The --segments of those probes."""
    probe_layer: Literal["context", "latent"] | None = None
    """The --layer of those probes."""
    probe_pool: Pooling | None = None
    """The --pool of those probes."""
    tensorboard: bool = False
    """Also log the metrics for TensorBoard, in the run's folder."""
    wandb: str | None = None
    """Also log the metrics and settings to this project of Weights & Biases."""
    mlflow: str | None = None
    """Also log the metrics and settings to this experiment of MLflow."""
    allow_leaks: bool = False
    """Train even if the audit's structural checks fail."""
    checkpoint_every: int = 500
    """Updates between checkpoints."""
    checkpoint_minutes: float = 15.0
    """The longest time between checkpoints."""
    keep_checkpoints: int = 3
    """How many of the newest checkpoints are kept."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "log_every validate_every checkpoint_every accumulate", 1)
        require_range(self, "keep_checkpoints", 2)
        require_range(self, "recompute probe_every", 0)
        require_range(self, "workers", 0, 256)
        if not self.probe_every and (
            self.probe_label or self.probe_segments or self.probe_layer or self.probe_pool
        ):
            raise InputError("The settings of a probe during training need --probe-every, such as 500.")
        require_range(self, "checkpoint_minutes", 0, above=True)
        if self.resume and self.overwrite:
            raise InputError("--resume keeps the run and --overwrite replaces it. Give one of them.")

    @property
    def begun(self) -> Path | None:
        """This is the folder of the run that is being resumed, or None if it is a new one."""
        out = self.out.expanduser() if self.resume and self.out else None
        return out if out and (out / CONFIG_FILE).is_file() else None


@dataclass(frozen=True)
class TrainConfig:
    """Pretrain an encoder with Contrastive Predictive Coding."""

    source: DataConfig = field(default_factory=DataConfig)
    run: RunConfig = field(default_factory=RunConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    model: ModelSpec = field(default_factory=ModelSpec)
    augment: AudioAugmentConfig = field(default_factory=AudioAugmentConfig)
    image_augment: ImageAugmentConfig = field(default_factory=ImageAugmentConfig)
    series_augment: SeriesAugmentConfig = field(default_factory=SeriesAugmentConfig)
    transfer: TransferConfig = field(default_factory=TransferConfig)

    def __post_init__(self) -> None:
        """A setting of another kind of input, or of another objective, would be ignored, so it is refused."""
        model, objective = self.model, self.objective
        if model.network.objective not in (names := [name for name in OBJECTIVES if name != "lexinvariant"]):
            raise InputError(
                f"--objective must be one of {', '.join(names)}, not {model.network.objective!r}."
            )
        defaults = {
            name: value for each in fields(self) for name, value in flatten(cast(Any, each.type)()).items()
        }
        changed = [name for name, value in flatten(self).items() if value != defaults[name]]
        foreign = {name for kind in KINDS.values() for name in kind.flags} - set(KINDS[model.kind].flags)
        for name in changed:
            if name in foreign:
                raise InputError(f"{flag(name)} does not apply to {model.kind} input. Leave it out.")
            owners = [owner for owner, row in OBJECTIVES.items() if name in row.settings.split()]
            if owners and objective_name(model) not in owners:
                raise InputError(f"{flag(name)} is for --objective {owners[0]}. Add that, or leave it out.")
        if OBJECTIVES[model.network.objective].takes_pairs and "slow_share" in foreign:
            raise InputError(f"--objective {model.network.objective} is not for {model.kind} input.")
        if model.network.is_masked and (objective.steps != range(1, 2) or model.text.lexinvariant):
            raise InputError(
                f"--objective {model.network.objective} takes no --horizon, --first-step or --lexinvariant."
            )
        if model.network.is_of_cells and objective.negatives in ("recording", "image", "row", "mixed"):
            raise InputError(
                f"--negatives {objective.negatives} draws from the own image, whose cells are the context of "
                "--objective cells. Choose batch or group."
            )
        if objective.negatives == "auto" and "max_dilation" in foreign:  # Only sequences have windows.
            raise InputError("--negatives auto is not for images. Choose image or batch.")
        if objective.negatives in ("image", "row") and "directions" in foreign:  # Only a grid has directions.
            raise InputError(f"--negatives {objective.negatives} is for images. Choose recording.")
        if model.text.lexinvariant and self.transfer.teacher is not None:
            raise InputError("--lexinvariant ignores what the symbols are, so it cannot use a --teacher.")
        if model.text.lexinvariant and (
            objective.negatives != "recording"
            or objective.num_negatives
            or objective.bank_size
            or model.network.encoder != "token"
        ):
            raise InputError(
                "--lexinvariant scores each token against its own window's symbols, so it takes no other "
                "--negatives, --num-negatives, --bank-size or --encoder. Use --preset tokens-lexinvariant."
            )
