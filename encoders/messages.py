"""Wording shared by warnings and errors."""

from collections.abc import Iterable


def some(names: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """List the first few names, and how many more there are."""
    listed = [str(name) for name in names]
    more = [f"and {len(listed) - most:,} more"] if len(listed) > most else []
    return separator.join(listed[:most] + more)


def counted(count: int, noun: str) -> str:
    """Put a count before its noun, as in "1 file" and "2,000 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def one_line(error: BaseException) -> str:
    """Shorten a library's error to a clause that fits within a message of ours."""
    return " ".join(str(error).split())[:300].rstrip(".")
