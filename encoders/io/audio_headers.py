"""What an audio file's bytes say against its header: where joined streams meet, and where samples go on.

libsndfile believes a header, so it would stop at the end of the first stream, or at a length that a recorder
never corrected.
"""

import re
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import IO

from encoders.io.files import read_at

SCANNED_BYTES, FLAC_TAIL_BYTES = 1 << 20, 1 << 17
OGG_FIRST_PAGE = re.compile(rb"OggS\x00\x02")
FLAC_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
MPEG_START = re.compile(rb"ID3|\xff[\xe0-\xff]")
ID3_TAG = re.compile(rb"ID3[\x02-\x04]\x00.[\x00-\x7f]{4}", re.DOTALL)
# The byte order of the size that follows each of these marks.
CHUNKED_FORMATS = {b"RIFF": "<I", b"RIFX": ">I", b"FORM": ">I"}
_METADATA = re.compile(rb"\0?(LIST|list|[iI][dD]3|TAG|APETAGEX|JUNK|junk|cue |smpl|bext|iXML|guan|info)")
# Less than this after the stated samples is more likely a writer's own note than sound.
LEAST_UNSTATED_BYTES = 1024


def joined_streams(stream: IO[bytes], size: int) -> list[tuple[int, int]]:
    """Give the start and stop of each stream in a file. MP3 with no tags has no join to be found."""
    starts, mark = [0], read_at(stream, 0, 4)
    if mark == b"OggS":
        pages = list(_places(stream, OGG_FIRST_PAGE))
        # The streams of a film start on neighbouring pages, and are played together.
        starts += [page for before, page in pairwise(pages) if page != _end_of_ogg_page(stream, before)]
    elif mark == b"fLaC":
        starts += [place for place in _places(stream, FLAC_START) if place]
    elif MPEG_START.match(mark):
        end = 0
        for place in _places(stream, ID3_TAG):  # Within a file, FFmpeg would take a tag's picture for sound.
            follows_sound, lengths = place > end, read_at(stream, place + 6, 4)
            end = max(end, place + 10 + sum(byte << 7 * n for n, byte in enumerate(reversed(lengths))))
            starts += [place] if follows_sound and MPEG_START.match(read_at(stream, end, 3)) else []
    while mark in CHUNKED_FORMATS and starts[-1] + 8 < size:
        stop = starts[-1] + 8 + struct.unpack(CHUNKED_FORMATS[mark], read_at(stream, starts[-1] + 4, 4))[0]
        if (padding := read_at(stream, stop, 5).find(mark)) < 0:
            break
        starts.append(stop + padding)
    return list(pairwise([*starts, size]))


def samples_go_on(stream: IO[bytes], start: int, stop: int, size: int) -> bool:
    """Say whether sound follows the uncompressed samples that a header places from `start` to `stop`."""
    if size - stop < (LEAST_UNSTATED_BYTES if stop > start else 1):
        return False
    following = read_at(stream, stop, 9)
    if _METADATA.match(following):
        return False
    for chunk in (following[:8], following[1:]):  # A chunk of odd size is padded.
        stated = min(int.from_bytes(chunk[4:], "little"), int.from_bytes(chunk[4:], "big"))
        if re.match(rb"[\w ]{4}", chunk) and stated <= size - stop:
            return False
    # Some recorders reserve their files' room with zeros.
    return any(read_at(stream, at, SCANNED_BYTES).strip(b"\0") for at in range(stop, size, SCANNED_BYTES))


def flac_is_as_stated(stream: IO[bytes], size: int, samples: int) -> bool:
    """Say whether a FLAC stream's last frame is the one that its header implies."""
    block = int.from_bytes(read_at(stream, 10, 2), "big")
    if not block or not 0 <= (last := (samples - 1) // block) < 0x10FFFF:
        return False
    tail = read_at(stream, max(0, size - FLAC_TAIL_BYTES), FLAC_TAIL_BYTES)
    # A frame's number stands two bytes after its mark, and is coded as UTF-8 codes a character.
    numbers = [tail[found.end() + 2 :][:4] for found in re.finditer(rb"\xff\xf8", tail)]
    has_last, has_next = (
        any(each.startswith(chr(number).encode(errors="surrogatepass")) for each in numbers)
        for number in (last, last + 1)
    )
    return has_last and not has_next


def _places(stream: IO[bytes], mark: re.Pattern[bytes]) -> Iterator[int]:
    start = 0
    while block := read_at(stream, start, SCANNED_BYTES + 16):
        yield from (start + found.start() for found in mark.finditer(block) if found.start() < SCANNED_BYTES)
        start += SCANNED_BYTES


def _end_of_ogg_page(stream: IO[bytes], start: int) -> int:
    segments = sum(read_at(stream, start + 26, 1))
    return start + 27 + segments + sum(read_at(stream, start + 27, segments))
