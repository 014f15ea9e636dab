"""The flags and the presets of series. docs/series.md explains them."""

import math
from dataclasses import dataclass

from cpc.modalities.settings import BASE_TRAINING, TABLE_FLAGS, KindSettings, Settings, Size, names_of
from encoders.errors import require_range
from encoders.spec import SeriesSpec


@dataclass(frozen=True)
class SeriesAugmentConfig:
    """Describes augmentation of series. 0 turns each off."""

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


_SERIES_SMALL: Settings = {
    "encoder": "frames",
    "encoder_width": 128,
    "context": "lstm",
    "context_dim": 128,
    "horizon": 3,
    "window_frames": 16,
    "similarity": "cosine",
    "negatives": "batch",
    "num_negatives": 64,
    "batch_size": 32,
    "steps": 3000,
    "learning_rate": 4e-3,
    "muon_rate": 0.02,
    "scale": 0.2,
    "signal_jitter": 0.05,
    "time_warp": 0.2,
    "turn": 30,
}

_SERIES_CONV: Settings = _SERIES_SMALL | {
    "context": "conv",
    "objective": "multiscale",
    "slow_share": 0.1,
    "horizon": 8,
    "window_frames": 96,
    "negatives": "auto",
    "num_negatives": None,
    "learning_rate": 3e-3,
    "weight_decay": 0.05,
    "time_warp": 0,
}

_SERIES_MEDIUM: Settings = _SERIES_CONV | {"context_dim": 256, "steps": 6000}

_SERIES_LARGE: Settings = _SERIES_CONV | {"context_dim": 512, "steps": 8000}

_SERIES_BASE: Settings = _SERIES_CONV | {
    "encoder_width": 256,
    "context_dim": 512,
    "context_layers": 12,
    "window_frames": 128,
    "batch_size": 128,
    **BASE_TRAINING,
}

_SMALL_FLAGS = "encoder objective frame_samples hop_samples window_frames first_step horizon context_delay"
_ADVICE = "Augment away only what the labels ignore (--turn, --scale), and try another --frame-samples."
SERIES = KindSettings(
    presets={
        "series-conv": _SERIES_CONV,
        "series-medium": _SERIES_MEDIUM,
        "series-large": _SERIES_LARGE,
        "series-base": _SERIES_BASE,
        "series-small": _SERIES_SMALL,
    },
    masked={},
    flags=(
        *names_of(SeriesSpec, SeriesAugmentConfig),
        *TABLE_FLAGS,
        "context_delay",
        "window_frames",
        "attention_window",
        "max_dilation",
        "context_skip",
        "teacher_horizon",
        "slow_share",
    ),
    size_flag="--window-frames",
    item="recording",
    frame="frame",
    advice=lambda *_: _ADVICE,
    sizes=(
        Size("series-conv"),
        Size("series-medium", 4, 0.25),
        Size("series-large", 48, 0.5),
        Size("series-base", math.inf, 2),
    ),
    small_flags=tuple(_SMALL_FLAGS.split()),
    for_a_gpu=dict.fromkeys(("series-small", "series-conv", "series-medium", "series-large"), "series-base"),
)
