"""The flags and presets of audio.

docs/audio.md says what each preset is for, and where it leaves its source.
"""

from dataclasses import asdict, dataclass

from cpc.modalities.settings import PAPER_TRAINING, KindSettings, Settings, names_of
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
    drop_time: float = 0.0
    """Share of the context's input that is silenced, in short spans."""

    def __post_init__(self) -> None:
        require_range(self, "gain_db colour_db", 0, 60)
        require_range(self, "warp drop_time", 0, 0.9)
        require_range(self, "reverb noise", 0, 1)
        require_range(self, "noise_snr_db", -30, 100)

    @property
    def enabled(self) -> bool:
        """This is true if any effect is on."""
        return any((self.gain_db, self.colour_db, self.warp, self.reverb, self.noise, self.drop_time))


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
)
AUDIO = KindSettings(
    presets={
        "audio-small": _SPEECH_SMALL | {"sample_rate": None, "warp": 0, "negatives": "mixed"},
        "speech-small": _SPEECH_SMALL,
        "speech-medium": _SPEECH_MEDIUM,
        "speaker-small": _SPEAKER_SMALL,
        "speech-paper": _SPEECH_PAPER,
        "speech-modified": _SPEECH_MODIFIED,
    },
    masked={"mask_share": 0.65},
    flags=(*names_of(AudioSpec, AudioAugmentConfig), *_OWN_FLAGS),
    size_flag="--window-seconds",
    item="recording",
    frame="frame",
    advice=_advice,
)
