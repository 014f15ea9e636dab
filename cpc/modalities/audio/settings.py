"""The flags and presets of audio.

docs/audio.md says what each preset is for, and where it leaves its source.
"""

import math
from dataclasses import asdict, dataclass

from cpc.modalities.settings import BASE_TRAINING, PAPER_TRAINING, KindSettings, Settings, Size, names_of
from encoders.errors import require_range
from encoders.spec import AudioSpec


@dataclass(frozen=True)
class AudioAugmentConfig:
    """Describes augmentation of audio, drawn separately for the context and the targets. 0 turns each off."""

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
    mix: float = 0.0
    """Largest power of another recording that is mixed in, as a share of the window's own."""
    drop_time: float = 0.0
    """Share of the context's input that is silenced, in short spans."""
    shared_view: bool = False
    """The targets get the context's augmentation, so each window is encoded once instead of twice."""

    def __post_init__(self) -> None:
        require_range(self, "gain_db colour_db", 0, 60)
        require_range(self, "warp drop_time", 0, 0.9)
        require_range(self, "reverb noise mix", 0, 1)
        require_range(self, "noise_snr_db", -30, 100)

    @property
    def enabled(self) -> bool:
        """This is true if any effect is on."""
        return any(
            (self.gain_db, self.colour_db, self.warp, self.reverb, self.noise, self.mix, self.drop_time)
        )


_SPEECH_SMALL: Settings = {
    "sample_rate": 16_000,
    # Latents 20 ms apart that see 55 ms. With the delay, the context looks 47.5 ms ahead.
    "mel_stack": 4,
    "mel_stride": 2,
    "context_delay": 1,
    "latent_dim": 32,
    # torch has a fused LSTM for CPUs, but no fused GRU.
    "context": "lstm",
    "first_step": 2,
    "horizon": 3,
    "similarity": "cosine",
    "steps": 4000,
    "learning_rate": 4e-3,
    "weight_decay": 0.2,
    "gain_db": 10,
    "colour_db": 6,
    "warp": 0.15,
    "noise": 0.3,
}

_SPEECH_MEDIUM: Settings = _SPEECH_SMALL | {
    "mel_bands": 24,
    "context_dim": 512,
    "temperature": 0.15,
    "steps": 3000,
    "muon_rate": 0.01,
    "weight_decay": 0.1,
}

# Only what lasts helps to tell a moment 160 ms ahead from other recordings. Augmentation would erase it.
_SPEAKER_SMALL = (
    _SPEECH_SMALL
    | asdict(AudioAugmentConfig())
    | {"context": "gru", "first_step": 8, "negatives": "batch", "num_negatives": 128}
)

_SPEECH_CONV: Settings = _SPEECH_MEDIUM | {
    "encoder": "conv",
    "band_pool": 3,
    "encoder_layers": 1,
    "temperature": 0.08,
    "latent_dim": 64,
    "present_weight": 0.5,
    "lasting_weight": 0.15,
    "discriminant_rank": 40,
    # For the same work, longer windows give better phones and ABX on whole utterances.
    "window_seconds": 2.56,
    "batch_size": 8,
    "steps": 4000,
    # For --context transformer, which learns phones faster with more heads over a shorter past.
    "attention_heads": 8,
    "attention_window": 16,
}

# A teacher's targets already leave out the voice, so this needs little augmentation and no narrow latent.
_SPEECH_STUDENT: Settings = _SPEECH_CONV | {
    "teacher_share": 1,
    "latent_dim": 192,
    **dict.fromkeys(("present_weight", "lasting_weight", "discriminant_rank", "noise"), 0),
    "colour_db": 3,
    "warp": 0.05,
    "shared_view": True,
}

_SPEECH_BASE: Settings = _SPEECH_CONV | {
    "conv_channels": (64,),
    "encoder_width": 512,
    "encoder_layers": 2,
    "context": "conv",
    "context_dim": 1024,
    "context_layers": 8,
    "max_dilation": 8,
    "batch_size": 64,
    **BASE_TRAINING,
}

_AUDIO_CONV: Settings = {
    **dict.fromkeys(("frame_ms", "hop_ms", "min_hz", "window_seconds")),
    "mel_bands": 64,
    "encoder": "conv",
    "conv_channels": (16, 48, 128),
    "band_stride": 2,
    "mel_stack": 4,
    "mel_stride": 2,
    "encoder_layers": 0,
    "context": "conv",
    "context_dim": 128,
    "context_layers": 2,
    "context_skip": True,
    "objective": "multiscale",
    "slow_share": 0.8,
    "first_step": 2,
    "horizon": 3,
    "similarity": "cosine",
    "temperature": 0.15,
    "target_dim": 64,
    "energy_power": 0.5,
    "batch_size": 64,
    "steps": 3000,
    "muon_rate": 0.02,
    "weight_decay": 0.05,
    "gain_db": 10,
    "colour_db": 6,
    "warp": 0.25,
    "mix": 0.5,
    "shared_view": True,
}

_AUDIO_MEDIUM: Settings = _AUDIO_CONV | {"conv_channels": (48, 128, 128), "context_dim": 256, "steps": 8000}

_AUDIO_BASE: Settings = _AUDIO_CONV | {
    "conv_channels": (64, 192, 192),
    "conv_depth": 2,
    "first_step": 3,
    "context_dim": 512,
    "context_layers": 4,
    "batch_size": 256,
    **BASE_TRAINING,
}

_AUDIO_CONTINUED: Settings = asdict(AudioSpec()) | {
    "preset": "audio-conv",
    "context_delay": 0,
    "window_seconds": None,
    "first_step": 1,
    "horizon": 1,
    "negatives": "batch",
    "batch_size": 32,
    "steps": 1000,
    "learning_rate": 1e-3,
}

_SPEECH_PAPER: Settings = PAPER_TRAINING | {
    "sample_rate": 16_000,
    "encoder": "waveform",
    "encoder_norm": "none",
    "latent_dim": 512,
    "negatives": "batch",
    "num_negatives": 128,
    "temperature": 1,
    "batch_size": 64,
    "steps": 300_000,
}

_SPEECH_MODIFIED = _SPEECH_PAPER | {
    "encoder_norm": "layer",
    "latent_dim": 256,
    "temperature": 256,
    "batch_size": 8,
    "windows_per_group": 8,
}


def _advice(run: Settings, protocol: Settings) -> str | None:
    if run.get("objective") == "multiscale":
        return (
            "For labels that change within a second, try --preset speech-conv."
            if protocol["segments"]
            else None
        )
    if protocol["segments"] and run.get("negatives") not in ("recording", "group"):
        return "These labels change in time. Use --negatives recording, as --preset speech-small does."
    if not protocol["segments"] and run.get("negatives") != "batch":
        return (
            "If these labels describe what lasts, such as a speaker or a place, try --preset speaker-small."
        )
    return None


_OWN_FLAGS = (
    "window_seconds",
    "energy_power",
    "mel_stack",
    "mel_stride",
    "context_delay",
    "attention_window",
    "conv_channels",
    "conv_depth",
    "band_stride",
    "band_pool",
    "max_dilation",
    "context_skip",
    "slow_share",
    "present_weight",
    "lasting_weight",
    "discriminant_rank",
    "piece_frames",
    "teacher_horizon",
)
_SMALL_FLAGS = (
    "encoder objective latent_dim encoder_width encoder_layers encoder_norm mel_stack mel_stride frame_ms "
    "hop_ms window_seconds first_step horizon context_delay"
)
AUDIO = KindSettings(
    reads_in_place=True,
    presets={
        "audio-conv": _AUDIO_CONV,
        "audio-medium": _AUDIO_MEDIUM,
        "audio-base": _AUDIO_BASE,
        "speech-conv": _SPEECH_CONV,
        "speech-student": _SPEECH_STUDENT,
        "speech-base": _SPEECH_BASE,
        "audio-small": _SPEECH_SMALL | {"sample_rate": None, "warp": 0, "negatives": "mixed"},
        "speech-small": _SPEECH_SMALL,
        "speech-medium": _SPEECH_MEDIUM,
        "speaker-small": _SPEAKER_SMALL,
        "speech-paper": _SPEECH_PAPER,
        "speech-modified": _SPEECH_MODIFIED,
    },
    masked={"mask_share": 0.65, "present_weight": 0, "lasting_weight": 0},
    flags=(*names_of(AudioSpec, AudioAugmentConfig), *_OWN_FLAGS),
    continued=_AUDIO_CONTINUED,
    size_flag="--window-seconds",
    item="recording",
    frame="frame",
    advice=_advice,
    sizes=(Size("audio-conv"), Size("audio-medium", 16, 0.5), Size("audio-base", math.inf, 2)),
    small_flags=tuple(_SMALL_FLAGS.split()),
    for_a_gpu=dict.fromkeys(("audio-small", "audio-conv", "audio-medium", "speaker-small"), "audio-base")
    | dict.fromkeys(("speech-small", "speech-medium", "speech-conv"), "speech-base"),
)
