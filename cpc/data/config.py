"""Settings for finding and augmenting data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from encoders.errors import require_choices, require_range
from encoders.io.tables.reading import Reading


@dataclass(frozen=True)
class DataConfig:
    """Where the data is, and how it is split."""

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
    reading: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        require_choices(self)


@dataclass(frozen=True)
class AugmentConfig:
    """Augmentation of audio, drawn separately for the context and the targets. 0 turns each off."""

    gain_db: float = 0.0
    """Largest change of level."""
    colour_db: float = 0.0
    """Strength of a random, smooth filter, like another microphone's."""
    warp: float = 0.0
    """Largest relative change of pitch and formants."""
    reverb: float = 0.0
    """Probability of reverberation."""
    noise: float = 0.0
    """Probability of added noise."""
    noise_snr_db: float = 10.0
    """Lowest signal-to-noise ratio; the highest is 25 dB above it."""
    drop_time: float = 0.0
    """Share of the context's input that is silenced, in short spans."""

    def __post_init__(self) -> None:
        require_range(self, "gain_db colour_db", 0, 60)
        require_range(self, "warp drop_time", 0, 0.9)
        require_range(self, "reverb noise", 0, 1)
        require_range(self, "noise_snr_db", -30, 100)

    @property
    def enabled(self) -> bool:
        return any((self.gain_db, self.colour_db, self.warp, self.reverb, self.noise, self.drop_time))


@dataclass(frozen=True)
class ImageAugmentConfig:
    """Augmentation of each image, and then of each patch on its own. 0 turns each off."""

    zoom: float = 0.0
    """Largest relative enlargement of an image's random crop."""
    flip: float = 0.0
    """Probability of mirroring an image."""
    image_jitter: float = 0.0
    """Largest relative change of an image's brightness, contrast and saturation."""
    patch_crop: float = 0.0
    """Share of a patch's side that is cropped off at random and padded back."""
    patch_shift: float = 0.0
    """Largest shift of a patch, as a share of its side."""
    patch_flip: float = 0.0
    """Probability of mirroring a patch."""
    shear: float = 0.0
    """Largest shear of a patch."""
    rotate: float = 0.0
    """Largest rotation of a patch, in degrees."""
    tone: float = 0.0
    """Probability, each, of sharpness, autocontrast, equalise, posterise, solarise, invert and cutout."""
    colour_jitter: float = 0.0
    """Probability that --jitter and --hue apply to a patch."""
    jitter: float = 0.4
    """Largest relative change of a patch's brightness, contrast and saturation."""
    hue: float = 0.1
    """Largest change of a patch's hue, in turns."""
    patch_grey: float = 0.0
    """Probability of a patch losing its colour."""
    colour_drop: float = 0.0
    """Probability of a patch losing two of its three channels."""

    def __post_init__(self) -> None:
        require_range(self, "flip patch_flip tone colour_jitter patch_grey colour_drop", 0, 1)
        require_range(self, "image_jitter jitter shear", 0, 1)
        require_range(self, "patch_crop patch_shift hue", 0, 0.5)
        require_range(self, "zoom", 0, 10)
        require_range(self, "rotate", 0, 180)


@dataclass(frozen=True)
class SeriesAugmentConfig:
    """Augmentation of series. 0 turns each off."""

    scale: float = 0.0
    """Largest relative change of a window's amplitude."""
    signal_jitter: float = 0.0
    """Largest added noise, as a share of each signal's deviation."""
    time_warp: float = 0.0
    """Largest relative change of speed, which varies smoothly within a window."""
    turn: float = 0.0
    """Largest rotation of the 3-axis groups, in degrees."""
    axes: tuple[str, ...] = ()
    """The signals of the 3-axis groups, three by three, or none. By default, they are found by name."""

    def __post_init__(self) -> None:
        require_range(self, "scale signal_jitter time_warp", 0, 1)
        require_range(self, "turn", 0, 180)
