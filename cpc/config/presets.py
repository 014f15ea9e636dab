"""Named settings. The page of its kind in docs/ says what each is for, and where it leaves its source."""

from dataclasses import replace
from typing import Any, get_args

from cpc.config.detect import detect_kind
from cpc.config.training import LENGTHS, RunConfig, TrainConfig, require_one_length
from cpc.data.config import AugmentConfig, DataConfig
from cpc.runtime.settings import flatten, override
from encoders.errors import InputError
from encoders.kinds import Kind
from encoders.models.description import CONFIG_FILE, read_config, read_spec

_SPEECH_SMALL = override(
    TrainConfig(),
    {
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
    },
)
_SPEECH_MEDIUM = override(
    _SPEECH_SMALL,
    {
        "mel_bands": 24,
        "context_dim": 512,
        "temperature": 0.15,
        "steps": 3000,
        "muon_rate": 0.01,
        "weight_decay": 0.1,
    },
)
# Only what lasts helps to tell a moment 160 ms ahead from other recordings. Augmentation would erase it.
_SPEAKER_SMALL = override(
    replace(_SPEECH_SMALL, augment=AugmentConfig()),
    {"context": "gru", "first_step": 8, "negatives": "batch", "num_negatives": 128},
)
_PAPER_TRAINING = {
    "learning_rate": 2e-4,
    "warmup": 0,
    "decay": "none",
    "weight_decay": 0,
    "clip_norm": None,
    "log_every": 20,
    "validate_every": 2000,
    "checkpoint_every": 2000,
}
_SPEECH_PAPER = override(
    TrainConfig(),
    _PAPER_TRAINING
    | {
        "sample_rate": 16_000,
        "encoder": "waveform",
        "encoder_norm": "none",
        "latent_dim": 512,
        "negatives": "batch",
        "num_negatives": 128,
        "temperature": 1,
        "batch_size": 64,
        "steps": 300_000,
    },
)
_IMAGE_SMALL = override(
    TrainConfig(),
    {
        "kind": "image",
        "encoder": "small",
        "patch_size": 12,
        "encoder_width": 256,
        "latent_dim": 512,
        # The probe reads the latents, so the context is kept cheap.
        "context": "pixelcnn",
        "context_dim": 32,
        "context_layers": 1,
        "pixelcnn_width": 32,
        "directions": 4,
        "horizon": 1,
        "target_dim": 32,
        "similarity": "cosine",
        "negatives": "batch",
        "num_negatives": 128,
        "batch_size": 32,
        "steps": 6000,
        "muon_rate": 0.01,
        "weight_decay": 0.05,
        "flip": 0.5,
        "patch_shift": 0.2,
        "patch_flip": 0.5,
        "rotate": 15,
        "colour_jitter": 1,
        "patch_grey": 0.25,
    },
)
_IMAGE_MEDIUM = override(
    _IMAGE_SMALL,
    {
        "encoder": "resnet34",
        "image_size": 128,
        "centre_crop": 0.875,
        "patch_size": 32,
        "context_dim": 256,
        "context_layers": 3,
        "pixelcnn_width": 128,
        "horizon": 3,
        "target_dim": 128,
        "num_negatives": 1024,
        "batch_size": 128,
        "steps": 200_000,
        "learning_rate": 1e-3,
        "muon_rate": None,
        "zoom": 0.5,
        "shear": 0.15,
        "validate_every": 2000,
        "checkpoint_every": 2000,
    },
)
_IMAGENET_PAPER = override(
    TrainConfig(),
    _PAPER_TRAINING
    | {
        "kind": "image",
        "image_size": 256,
        "centre_crop": 256 / 300,
        "patch_size": 64,
        "patch_stride": 32,
        "grey": True,
        "encoder": "resnet101",
        "encoder_norm": "none",
        "context": "pixelcnn",
        "context_dim": 1024,
        "horizon": 5,
        "negatives": "batch",
        "batch_size": 16,
        "steps": 1_000_000,
        "flip": 0.5,
        "patch_crop": 4 / 64,
    },
)
_IMAGENET_V2 = override(
    _IMAGENET_PAPER,
    {
        "grey": False,
        "encoder": "resnet161",
        "encoder_norm": "layer",
        "context_dim": 4096,
        "directions": 4,
        "target_dim": 64,
        "temperature": 10,
        "shear": 0.15,
        "rotate": 15,
        "tone": 0.125,
        "colour_jitter": 0.8,
        "patch_grey": 0.25,
        "colour_drop": 0.5,
    },
)
_SERIES_SMALL = override(
    TrainConfig(),
    {
        "kind": "series",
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
    },
)
_TOKENS_SMALL = override(
    TrainConfig(),
    {
        "kind": "tokens",
        "encoder": "token",
        "horizon": 3,
        "window_frames": 16,
        # From other windows they are draws from the marginal, which the probabilities of tokens rest on.
        "negatives": "others",
        "num_negatives": 128,
        "batch_size": 32,
        "steps": 1000,
        "learning_rate": 6e-3,
        "weight_decay": 0.1,
    },
)
_TOKENS_LEXINVARIANT = override(
    TrainConfig(),
    {
        "kind": "tokens",
        "encoder": "token",
        "tokens": "symbols",
        "lexinvariant": True,
        "latent_dim": 32,
        "context": "transformer",
        "context_dim": 64,
        "attention_window": 64,
        "horizon": 1,
        "batch_size": 16,
        "steps": 11_000,
        "learning_rate": 4e-3,
        "transformer_rate": 4e-3,
    },
)

# What --objective masked changes in any preset.
_MASKED = {"context": "transformer", "context_dim": 128, "context_delay": 0, "directions": 1}
# With AdamW alone, the loss on speech stays at chance.
_MASKED |= {"horizon": 1, "first_step": 1, "transformer_rate": 2e-3, "muon_rate": 0.01}
_MASKED_BY_KIND: dict[str, dict[str, Any]] = {
    "audio": {"mask_share": 0.65},
    "series": {},
    "tokens": {"mask_share": 0.25},
    # Where patches overlap, one target hides most of a small grid.
    "image": {"patch_size": 8, "patch_stride": 8},
}

PRESETS = {
    "audio-small": override(_SPEECH_SMALL, {"sample_rate": None, "warp": 0, "negatives": "mixed"}),
    "speech-small": _SPEECH_SMALL,
    "speech-medium": _SPEECH_MEDIUM,
    "speaker-small": _SPEAKER_SMALL,
    "speech-paper": _SPEECH_PAPER,
    "speech-modified": override(
        _SPEECH_PAPER,
        {
            "encoder_norm": "layer",
            "latent_dim": 256,
            "temperature": 256,
            "batch_size": 8,
            "windows_per_group": 8,
        },
    ),
    "image-small": _IMAGE_SMALL,
    "image-vit": override(_IMAGE_SMALL, {"encoder": "vit", "encoder_width": 32, "attention_heads": 2}),
    "image-medium": _IMAGE_MEDIUM,
    "imagenet-paper": _IMAGENET_PAPER,
    "imagenet-v2": _IMAGENET_V2,
    "series-small": _SERIES_SMALL,
    "tokens-small": _TOKENS_SMALL,
    "tokens-lexinvariant": _TOKENS_LEXINVARIANT,
    "tokens-sentences": override(
        _TOKENS_SMALL,
        {
            "encoder": "sentence",
            "tokens": "words",
            "encoder_width": 64,
            "latent_dim": 256,
            "window_frames": 8,
            "batch_size": 16,
        },
    ),
}


def make_config(preset: str | None = None, **settings: Any) -> TrainConfig:
    """A preset with some settings replaced. They are named like the flags: `batch_size` for --batch-size.

    Without a preset, `kind` picks its small one. Without either, the kind is detected from `data`.
    """
    require_one_length(name for name in LENGTHS if settings.get(name) not in (None, "None"))
    if settings.get("init") not in (None, "None"):
        settings = _inherited(settings, with_recipe=preset is None) | settings
    kind = settings.get("kind")
    if kind is not None and kind not in get_args(Kind):
        raise InputError(f"--kind must be one of {', '.join(get_args(Kind))}, not {kind!r}.")
    if preset in (None, "tokens-small") and kind in (None, "tokens") and settings.get("lexinvariant"):
        preset = "tokens-lexinvariant"
    if preset is None:
        source = override(DataConfig(), {k: v for k, v in settings.items() if k in flatten(DataConfig())})
        hinted = "series" if settings.get("signals") else "tokens" if settings.get("tokens") else None
        preset = f"{kind or hinted or detect_kind(source.data, source.reading)}-small"
    if not isinstance(preset, str) or preset not in PRESETS:
        raise InputError(f"--preset must be one of {', '.join(PRESETS)}, not {preset!r}.")
    if kind not in (None, own := PRESETS[preset].model.kind):
        raise InputError(f"--preset {preset} is for {own} input, not {kind}. Try --preset {kind}-small.")
    masked = _MASKED | _MASKED_BY_KIND[own] if settings.get("objective") == "masked" else {}
    return override(PRESETS[preset], masked | settings | {"kind": own})


def _inherited(settings: dict[str, Any], with_recipe: bool) -> dict[str, Any]:
    """The model of --init and, `with_recipe`, how it was trained."""
    run = override(
        RunConfig(), {name: settings[name] for name in ("init", "out", "resume") if name in settings}
    )
    assert run.init is not None
    source = run.init.expanduser()
    # Once a run has begun, it no longer needs the one that it started from.
    if run.resume and run.out is not None and (run.out.expanduser() / CONFIG_FILE).is_file():
        source = run.out.expanduser()
    inherited, defaults = flatten(read_spec(source)), TrainConfig()
    if with_recipe:
        sections = (
            defaults.schedule,
            defaults.objective,
            defaults.augment,
            defaults.image_augment,
            defaults.series_augment,
        )
        if saved := read_config(source).get("training"):
            # A setting that the run's release lacked must not take today's preset's value.
            inherited |= {k: saved.get(k, v) for section in sections for k, v in flatten(section).items()}
    return {name: value for name, value in inherited.items() if name not in ("seed", "minutes", "epochs")}
