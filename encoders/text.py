"""Text files and the names in them, as people save them."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, getincrementaldecoder
from pathlib import Path

from encoders.errors import InputError

MAX_TEXT_BYTES = 1 << 30


def read_text(path: Path, most_bytes: int | None = None) -> str:
    """The text of a UTF-8, UTF-16 or Windows-1252 file, or of its start, with Unix line ends."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than 1 GiB, the limit for a text file. Split it.")
    with path.open("rb") as file:
        content = file.read(most_bytes)
    decoder = getincrementaldecoder("utf-16" if content[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else "utf-8-sig")
    try:
        text = decoder().decode(content, final=len(content) != most_bytes)
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not plain text. Save it as UTF-8 text.")
    return re.sub(r"\r\r?\n|\r", "\n", text).rstrip("\x1a")


def require_short_lines(path: Path, text: str, limit: int) -> None:
    start = 0
    while start + limit < len(text):
        if (end := text.rfind("\n", start, start + limit + 1)) < 0:
            line = text.count("\n", 0, start) + 1
            raise InputError(
                f"{path}, line {line} is longer than the limit of {limit:,} characters. Break it up."
            )
        start = end + 1


def column_name(typed: str) -> str:
    """Names match whatever their letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", typed.strip().lstrip("#").strip().casefold())
