"""Everything needed to rebuild a model. Each field is a flag of `cpc train` and a key of `config.json`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import tyro

from encoders.errors import InputError, require_choices, require_range
from encoders.geometry import Geometry
from encoders.kinds import Kind
from encoders.networks.catalogue import Network, NetworkSpec, choose

MAX_SAMPLE_RATE = 1_000_000
MAX_GRID_SIDE, MAX_BANDS = 64, 512
LARGEST_FIRST_MAP = 64
MAX_VOCABULARY, MAX_ALPHABET = 100_000, 4096


@dataclass(frozen=True)
class AudioSpec:
    """Says how audio is read and cut into frames."""

    sample_rate: int | None = None
    """Resample to this rate, in Hz. None keeps the data's own rate."""
    channels: int = 1
    """1 mixes every file down to mono; more keeps that many channels apart."""
    frame_ms: float | None = 25.0
    """Length of the analysis window of one log-mel frame. None follows the data."""
    hop_ms: float | None = 10.0
    """Time between log-mel frames. None follows the data."""
    mel_bands: int = 40
    """Number of log-mel bands."""
    min_hz: float | None = 0.0
    """Lower edge of the log-mel bands. None takes both edges, and the rate, from the data's spectrum."""
    max_hz: float | None = None
    """Upper edge of the log-mel bands. None is half the sample rate."""

    def __post_init__(self) -> None:
        require_range(self, "sample_rate", 1, MAX_SAMPLE_RATE)
        require_range(self, "channels", 1, 64)
        require_range(self, "mel_bands", 2, 512)
        require_range(self, "frame_ms hop_ms", 0, 10_000, above=True)
        require_range(self, "min_hz max_hz", 0)
        if self.sample_rate is None:
            return
        top = self.sample_rate / 2 if self.max_hz is None else self.max_hz
        if not (bottom := self.min_hz or 0) < top <= self.sample_rate / 2:
            raise InputError(
                f"--min-hz {bottom:g} and --max-hz {top:g} must rise in that order and stay within "
                f"{self.sample_rate / 2:g} Hz, half the sample rate. Change them or raise --sample-rate."
            )


@dataclass(frozen=True)
class ImageSpec:
    """Says how an image is resized and cut into patches."""

    image_size: int | None = None
    """Side of the square that the model sees, in pixels. None follows the data."""
    centre_crop: float = 1.0
    """Share of an image's short side that this square covers."""
    patch_size: int | None = None
    """Side of a patch. None is a quarter of --image-size."""
    patch_stride: int | None = None
    """Pixels between patches. None is the most, up to half a patch, that fits and gives six rows."""
    cells: int | None = None
    """Without --patch-size, cut the image into so many patches along each side, which do not overlap."""
    view_size: int | None = None
    """A convolutional encoder trains on patches that are resized to this side. None follows --image-size."""
    grey: bool = False
    """The model sees brightness only. A convolutional encoder also does if the images have no colour."""
    pixels: Literal["colour", "measured"] | None = None
    """colour is 8-bit RGB. measured keeps the files' own bands and depth. None follows the data."""
    band_ranges: Annotated[tuple[float, ...], tyro.conf.Suppress] = ()
    """For measured pixels, the values that become 0 and 1 in each band, from the training data."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "image_size patch_size patch_stride view_size", 1, 4096)
        require_range(self, "cells", 2, min(MAX_GRID_SIDE, max(2, self.image_size or MAX_GRID_SIDE)))
        require_range(self, "centre_crop", 0.25, 1)
        if self.image_size is None:
            return
        side, patch, stride = self.image_size, self.grid.receptive_field, self.grid.hop
        # The last row must share no pixel with the first, or nothing can be predicted.
        least, most = self.grid.samples(self.grid.first_disjoint_step + 1), self.grid.samples(MAX_GRID_SIDE)
        # Cells may leave a few pixels over, so that any size will do.
        if least <= side <= most and (self.cells or (side - patch) % stride == 0):
            return
        below = side - (side - patch) % stride
        sizes = sorted({min(max(size, least), most) for size in (below, below + stride)})
        remedy = f"--image-size {' or '.join(map(str, sizes))}"
        strides = [
            step
            for step in range(1, patch + 1)
            if 2 * patch <= side and (side - patch) % step == 0 and (side - patch) // step < MAX_GRID_SIDE
        ]
        if strides:
            remedy += f", or --patch-stride {min(strides, key=lambda step: abs(step - stride))}"
        elif side < 2 * patch:
            remedy += f", or --patch-size {max(1, side // 4)} --patch-stride 1"
        raise InputError(
            f"Patches of {patch} pixels, {stride} apart, do not fit --image-size {side}: the grid must "
            f"end at the edge, and have two rows that do not overlap but at most {MAX_GRID_SIDE} rows. "
            f"Use {remedy}."
        )

    @property
    def grid(self) -> Geometry:
        """This is the geometry of the patches, along either axis."""
        assert self.image_size is not None
        if self.cells:
            patch = self.patch_size or max(1, self.image_size // self.cells)
            return Geometry(self.patch_stride or patch, patch)
        patch = self.patch_size or max(1, self.image_size // 4)
        span = self.image_size - patch
        fitting = (step for step in range(min(patch // 2, span // 5), 0, -1) if span % step == 0)
        return Geometry(self.patch_stride or next(fitting, 1), patch)

    @property
    def stem_stride(self) -> int:
        """This is the stride of the conv encoder's first layer."""
        assert self.image_size is not None
        return -(-self.image_size // LARGEST_FIRST_MAP)

    @property
    def view_side(self) -> int:
        """This is the side of a patch as the encoder gets it in training."""
        return self.view_size or self.grid.receptive_field

    @property
    def channels(self) -> int:
        """This is how many channels the encoder sees."""
        return 1 if self.grey else self.bands

    @property
    def is_measured(self) -> bool:
        """Whether pixels are the files' own numbers, and not colours."""
        return bool(self.band_ranges)

    @property
    def is_deep(self) -> bool:
        """Whether its range is so far beyond 8 bits that an image of 8 cannot be on the same scale."""
        return max(self.band_ranges, default=0) > 1024

    @property
    def bands(self) -> int:
        """This is how many numbers a pixel has."""
        return len(self.band_ranges) // 2 or 3

    @property
    def short_side(self) -> int:
        """This is what an image's short side is resized to, before it is cropped."""
        assert self.image_size is not None
        return round(self.image_size / self.centre_crop)


@dataclass(frozen=True)
class SeriesSpec:
    """Says which signals are read, and how they are cut into frames."""

    signals: tuple[str, ...] = ()
    """The columns to learn from, or names for an array's channels. By default, those that look measured."""
    time_step: float | None = None
    """Seconds between samples, which tables are resampled to. None is their usual step, or one row."""
    frame_samples: int | None = None
    """Samples that one latent sees. None follows the data."""
    hop_samples: int | None = None
    """Samples between latents. None is half a frame."""

    def __post_init__(self) -> None:
        require_range(self, "time_step", 0, above=True)
        require_range(self, "frame_samples hop_samples", 1, 4096)
        if len(set(self.signals)) < len(self.signals):
            raise InputError("--signals names a column twice. Give each once.")


@dataclass(frozen=True)
class TokenSpec:
    """Says how text or events become tokens."""

    tokens: Literal["words", "characters", "symbols"] | None = None
    """Words in lower case, characters, or symbols as typed. None takes symbols if nearly all have digits."""
    max_vocabulary: int = 10_000
    """The commonest so many tokens are kept, and all others are one unknown token."""
    sentence_words: int = 32
    """For --encoder sentence, the tokens that are read of each sentence."""
    lexinvariant: bool = False
    """Learn from the pattern of repeats alone, so that renaming the symbols changes nothing."""
    vocabulary: Annotated[tuple[str, ...], tyro.conf.Suppress] = ()
    """From the training split. Token `n` has the number `n + 1`, and 0 is unknown."""
    alphabet: Annotated[int | None, tyro.conf.Suppress] = None
    """For a lexinvariant model, the most symbols in one training sequence."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "max_vocabulary", 2, MAX_VOCABULARY)
        require_range(self, "sentence_words", 1, 1024)


@dataclass(frozen=True)
class ModelSpec:
    """Describes the model."""

    kind: Kind = "audio"
    """The kind of input. By default it is the preset's, or else detected from --data."""
    audio: AudioSpec = field(default_factory=AudioSpec)
    image: ImageSpec = field(default_factory=ImageSpec)
    series: SeriesSpec = field(default_factory=SeriesSpec)
    text: TokenSpec = field(default_factory=TokenSpec)
    network: NetworkSpec = field(default_factory=NetworkSpec)
    seed: int = 0
    """Decides the initial weights and every random draw of training."""
    carve: Literal["by-name", "evenly"] = "evenly"
    """How a missing split is drawn. With by-name, new files move no old ones. evenly gives exact shares."""
    read_with: Annotated[dict[str, Any], tyro.conf.Suppress] = field(default_factory=dict)
    """The flags that training read its tables with, as defaults for later ones."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "seed", 0, 2**32 - 1)
        self.rows()

    def rows(self) -> tuple[Network, Network]:
        """Look up its encoder and its context in the catalogue."""
        network = self.network
        return choose("encoder", network.encoder, self.kind), choose(
            "context", network.context, self.kind, network.is_masked
        )
