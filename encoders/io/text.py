"""Text files, as people save them."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from encoders.errors import InputError

MAX_TEXT_BYTES = 1 << 30
# What Windows saves text as, in the regions where it is not Unicode.
CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "big5hkscs", "cp949")
# chardet gives a sentence 0.2 to 0.4, and a wrong guess on a few words less than this.
LEAST_CONFIDENCE = 0.1
# Words with two or more bytes beyond ASCII. A table's other bytes would drown them, and a lone accent is
# Western.
_TELLING_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*[\x80-\xff][@-~]*[\x80-\xff][\x80-\xff@-~]*")
BLOCK_BYTES, SAMPLED_WORDS = 1 << 22, 2000


def read_text(path: Path, encoding: str | None = None, most_bytes: int | None = None) -> str:
    """Read a text file, or its start, with Unix line ends. `encoding` is for a file that is not Unicode."""
    if file_size(path) > MAX_TEXT_BYTES and most_bytes is None:
        raise InputError(f"{path} is larger than 1 GiB, the limit for text that is read whole. Split it.")
    return "".join(text_blocks(path, encoding, most_bytes=most_bytes))


def text_blocks(
    path: Path, encoding: str | None, block_bytes: int = BLOCK_BYTES, most_bytes: int | None = None
) -> Iterator[str]:
    """Yield the same text, piece by piece."""

    def blocks() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from [file.read(most_bytes)] if most_bytes else iter(lambda: file.read(block_bytes), b"")

    def decoded(name: str, errors: str = "strict") -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(name)(errors)
        yield from map(decoder.decode, blocks())
        yield decoder.decode(b"", final=most_bytes is None or file_size(path) <= most_bytes)

    name = "utf-16" if next(blocks(), b"")[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    try:
        # UTF-16 that lacks its mark passes for UTF-8 with NUL bytes.
        is_unicode = not sum("\0" in text for text in decoded(name)) or encoding is None
    except UnicodeDecodeError:
        is_unicode = False
    name = name if is_unicode else codecs.lookup(encoding or _detect(path, blocks())).name
    # Windows-1252 leaves five bytes undefined. To ask for UTF-8 is to accept the loss of its bad bytes.
    errors, held = "replace" if name in ("cp1252", "utf-8") else "strict", ""
    try:
        for text in decoded("utf-8-sig" if name == "utf-8" else name, errors):
            whole = (text := held + text).rstrip("\r")  # The line end may go on in the next block.
            held = text[len(whole) :]
            yield _plain(path, whole)
    except UnicodeError:
        raise InputError(f"{path} is neither UTF-8 nor {name}. Name its encoding with --encoding.") from None
    yield _plain(path, held)


def _detect(path: Path, blocks: Iterable[bytes]) -> str:
    import chardet  # Few files need it.

    words = (found[0] for block in blocks if not block.isascii() for found in _TELLING_WORD.finditer(block))
    sample = b" ".join(dict.fromkeys(islice(words, SAMPLED_WORDS)))
    guess = chardet.detect(
        sample, include_encodings=("utf-8", *CODE_PAGES), empty_input_encoding="cp1252", compat_names=False
    )
    if guess["encoding"] == "utf-8":
        raise InputError(
            f"{path} is UTF-8 with some damaged bytes. Mend them, or give --encoding utf-8 to read "
            "each as U+FFFD."
        )
    if guess["encoding"] is None or (
        guess["encoding"] != "cp1252" and guess["confidence"] < LEAST_CONFIDENCE
    ):
        raise InputError(
            f"{path} is not UTF-8, and has too little text to tell what it is. Save it as UTF-8, or give "
            "--encoding, such as cp1252 for Western Europe, cp1251 for Cyrillic or cp932 for Shift-JIS."
        )
    return guess["encoding"]


def file_size(path: Path) -> int:
    """Give a file's size in bytes, or refuse a path that is no file."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    return path.stat().st_size


def _plain(path: Path, text: str) -> str:
    if "\0" in text:
        raise InputError(
            f"{path} holds NUL bytes, so it is not UTF-8 text. Save it so, or name its --encoding."
        )
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def require_short_lines(path: Path, text: str, limit: int, lines_before: int = 0) -> None:
    """Refuse text that has a line of more than `limit` characters."""
    start = 0
    while start + limit < len(text):
        if (end := text.rfind("\n", start, start + limit + 1)) < 0:
            line = lines_before + text.count("\n", 0, start) + 1
            raise InputError(
                f"{path}, line {line} is longer than the limit of {limit:,} characters. Break it up."
            )
        start = end + 1
