"""Text files and the names in them, as people save them."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, IncrementalDecoder, getincrementaldecoder
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from encoders.errors import InputError

MAX_TEXT_BYTES = 1 << 30


def read_text(path: Path, most_bytes: int | None = None) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, or of its start, with Unix line ends."""
    if file_size(path) > MAX_TEXT_BYTES and most_bytes is None:
        raise InputError(f"{path} is larger than 1 GiB, the limit for text that is read whole. Split it.")
    with path.open("rb") as file:
        content = file.read(most_bytes)
    try:
        text = _unicode_decoder(content).decode(content, final=len(content) != most_bytes)
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    return _plain(path, text)


def text_blocks(path: Path, block_bytes: int) -> Iterator[str]:
    """The same text, piece by piece."""

    def decoded(decoder: IncrementalDecoder) -> Iterator[str]:
        with path.open("rb") as file:
            yield from map(decoder.decode, iter(lambda: file.read(block_bytes), b""))
        yield decoder.decode(b"", final=True)

    with path.open("rb") as file:
        start = file.read(2)
    decoder, held = _unicode_decoder(start), ""
    try:
        deque(decoded(_unicode_decoder(start)), 0)
    except UnicodeDecodeError:
        decoder = getincrementaldecoder("cp1252")("replace")
    for text in decoded(decoder):
        whole = (text := held + text).rstrip("\r")  # The line end may go on in the next block.
        held = text[len(whole) :]
        yield _plain(path, whole)
    yield _plain(path, held)


def file_size(path: Path) -> int:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    return path.stat().st_size


def _unicode_decoder(start: bytes) -> IncrementalDecoder:
    return getincrementaldecoder("utf-16" if start[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else "utf-8-sig")()


def _plain(path: Path, text: str) -> str:
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not plain text. Save it as UTF-8 text.")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def require_short_lines(path: Path, text: str, limit: int, lines_before: int = 0) -> None:
    start = 0
    while start + limit < len(text):
        if (end := text.rfind("\n", start, start + limit + 1)) < 0:
            line = lines_before + text.count("\n", 0, start) + 1
            raise InputError(
                f"{path}, line {line} is longer than the limit of {limit:,} characters. Break it up."
            )
        start = end + 1


def column_name(typed: str) -> str:
    """Names match whatever their letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", typed.strip().lstrip("#").strip().casefold())


def unquote(cell: str) -> str:
    """Only quotes around the whole cell count."""
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")*"', cell) else cell
