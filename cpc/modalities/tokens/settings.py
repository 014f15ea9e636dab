"""The presets of text and events. docs/tokens.md says what each is for."""

from cpc.modalities.settings import TABLE_FLAGS, KindSettings, Settings, names_of
from encoders.spec import TokenSpec

_TOKENS_SMALL: Settings = {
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
}

_TOKENS_LEXINVARIANT: Settings = {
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
}

_TOKENS_SENTENCES = _TOKENS_SMALL | {
    "encoder": "sentence",
    "tokens": "words",
    "encoder_width": 64,
    "latent_dim": 256,
    "window_frames": 8,
    "batch_size": 16,
}

_TOKENS_CONTINUED: Settings = {
    "preset": "tokens-small",
    "tokens": "words",
    "context": "lstm",
    "horizon": 1,
    "window_frames": 4,
    "similarity": "cosine",
    "target_dim": 128,
    "learning_rate": 1e-3,
}

_READING_FLAGS = (name for name in TABLE_FLAGS if name != "gap")
TOKENS = KindSettings(
    presets={
        "tokens-small": _TOKENS_SMALL,
        "tokens-lexinvariant": _TOKENS_LEXINVARIANT,
        "tokens-sentences": _TOKENS_SENTENCES,
    },
    masked={"mask_share": 0.25},
    flags=(
        *names_of(TokenSpec),
        *_READING_FLAGS,
        "window_frames",
        "attention_window",
        "max_dilation",
        "context_skip",
        "piece_frames",
        "teacher_horizon",
    ),
    continued=_TOKENS_CONTINUED,
    size_flag="--window-frames",
    item="sequence",
    frame="token",
    advice=lambda *_: "Pretrain on more text of the same kind. It needs no labels.",
)
