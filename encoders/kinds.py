"""The kinds of input, feature and split, and the names that they go by."""

import re
from typing import Literal

Kind = Literal["audio", "image", "series", "tokens"]
Layer = str
"""It is context or latent, or the number of a pretrained model's block."""
VectorPooling = Literal["mean", "mean-std", "mean-max", "mean-std-max", "2x2", "cls"]
Pooling = Literal["none", VectorPooling]
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

AUDIO_SUFFIXES = frozenset(
    ".aac .aif .aifc .aiff .amr .ape .au .bwf .caf .flac .m4a .m4b .mka .mp2 .mp3 .nist .oga .ogg .opus "  # noqa: SIM905
    ".rf64 .snd .sph .w64 .wav .wave .weba .webm .wma .wv".split()
)
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
JSON_SUFFIXES = frozenset({".jsonl", ".ndjson"})
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".tab"}) | JSON_SUFFIXES
PARQUET_SUFFIXES = frozenset({".parquet", ".pq"})
TEXT_SUFFIXES = frozenset({".txt", ".text", ".log"})
RECORD_SUFFIXES = frozenset({".hea", ".edf", ".bdf", ".ts"})
SERIES_SUFFIXES = TABLE_SUFFIXES | PARQUET_SUFFIXES | ARRAY_SUFFIXES | RECORD_SUFFIXES
TOKEN_SUFFIXES = TABLE_SUFFIXES | PARQUET_SUFFIXES | ARRAY_SUFFIXES | TEXT_SUFFIXES
ALL_SUFFIXES = AUDIO_SUFFIXES | IMAGE_SUFFIXES | SERIES_SUFFIXES | TOKEN_SUFFIXES
# NeMo calls its JSON Lines .json.
MANIFEST_SUFFIXES = TABLE_SUFFIXES | PARQUET_SUFFIXES | {".json"}
TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
SUFFIXES = {
    "audio": AUDIO_SUFFIXES,
    "image": IMAGE_SUFFIXES,
    "series": SERIES_SUFFIXES,
    "tokens": TOKEN_SUFFIXES,
}


def split_in(name: str) -> Split | None:
    """Find the first split among the words of a name such as x_train."""
    words = re.findall(r"[^\W\d_]+", name.casefold())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
