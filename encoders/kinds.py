"""The kinds of input, and the file names that each goes by."""

from typing import Literal

Kind = Literal["audio", "image", "series", "tokens"]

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
SERIES_SUFFIXES = TABLE_SUFFIXES | PARQUET_SUFFIXES | ARRAY_SUFFIXES
TOKEN_SUFFIXES = SERIES_SUFFIXES | TEXT_SUFFIXES
