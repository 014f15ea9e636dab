"""WebDataset's shards, and any other tar file of audio or images."""

import json
import lzma
import re
import tarfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from cpc.data.folders import suffix
from cpc.data.shards.members import BLOCK_BYTES, MAX_MEMBER_BYTES, Listed, Shard
from cpc.data.tables import as_cell
from encoders.errors import InputError
from encoders.io.names import column_name

# What WebDataset's ends of names mean. Any other small file of text is a column of its own name.
COLUMN_NAMES = {"cls": "label", "cls2": "label", "class": "label", "txt": "text", "transcript": "text"}
TEXT_ENDS = frozenset({*COLUMN_NAMES, "text", "label", "speaker", "id", "index", "inx"})
CHECKED_END_BYTES = 1 << 23
MOST_COLUMN_BYTES, MOST_ROLES, PEEKED_MEMBERS = 1 << 20, 4, 200


class TarShard(Shard):
    """Files whose names agree up to their first dot are one sample, as in 0001.jpg and 0001.cls."""

    def __init__(self, path: str, suffixes: frozenset[str]) -> None:
        super().__init__(path)
        self._suffixes = suffixes

    def peek(self) -> Counter[str]:
        """Count the suffixes of its first files."""
        with self._opened() as archive:
            return Counter(suffix(name) for name, _ in islice(self._files(archive), PEEKED_MEMBERS))

    def index(self) -> Iterator[Listed]:
        found, columns = list[Listed](), defaultdict[str, dict[str, str]](dict)
        with self._opened() as archive:
            is_stream = suffix(self.path) != ".tar" or not hasattr(archive.fileobj, "raw")
            for name, info, block, number in self._in_blocks(archive):
                key, end = _key_and_end(name)
                if number >= 0:
                    place = (
                        (number, info.size, 0, block) if is_stream else (info.offset_data, info.size, -1, 0)
                    )
                    found.append(Listed(name, *place, columns[key]))
                elif (end == "json" or end in TEXT_ENDS) and info.size <= MOST_COLUMN_BYTES:
                    columns[key].update(self._columns(name, end, _content(archive, info)))
            self._require_end(archive)
        return _one_for_each_sample(found)

    def blocks(self, stream: int) -> Iterator[list[bytes]]:
        with self._opened() as archive:
            contents = list[bytes]()
            for _, info, _, number in self._in_blocks(archive):
                if number == 0 and contents:
                    yield contents
                    contents = []
                if number >= 0:
                    contents.append(_content(archive, info) if info.size <= MAX_MEMBER_BYTES else b"")
            yield contents

    @contextmanager
    def _opened(self) -> Iterator[tarfile.TarFile]:
        try:
            with tarfile.open(self.path) as archive:
                yield archive
        except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            cause = str(error).partition(":\n")[0]
            raise InputError(f"{self.path} is damaged, or is no tar file ({cause}). Copy it again.") from None

    def _files(self, archive: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
        for info in archive:
            parts = [part for part in info.name.split("/") if part not in ("", ".")]
            if info.isreg() and not info.issparse() and parts and not any(part[0] == "." for part in parts):
                yield "/".join(parts), info
            elif (info.issym() or info.islnk()) and suffix(info.name) in self._suffixes:
                raise InputError(
                    f"{self.path} holds {info.name} as a link. Pack it again with tar --dereference "
                    "--hard-dereference."
                )

    def _in_blocks(self, archive: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo, int, int]]:
        """Each file with its block and its number there, which is -1 for a file of another kind."""
        block = number = size = 0
        for name, info in self._files(archive):
            if suffix(name) not in self._suffixes:
                yield name, info, block, -1
                continue
            if size >= BLOCK_BYTES:
                block, number, size = block + 1, 0, 0
            yield name, info, block, number
            number, size = number + 1, size + info.size

    def _columns(self, name: str, end: str, content: bytes) -> dict[str, str]:
        try:
            text = content.decode("utf-8-sig").strip()
            described = json.loads(text, parse_int=str, parse_float=str) if end == "json" else {end: text}
        except ValueError as error:
            raise InputError(f"{name} in {self.path} is damaged ({error}). Write the shard again.") from None
        if not isinstance(described, dict):
            return {}
        names = {key: column_name(key) if end == "json" else COLUMN_NAMES.get(key, key) for key in described}
        return {str(names[key]): as_cell(value) for key, value in described.items()}

    def _require_end(self, archive: tarfile.TarFile) -> None:
        """tarfile takes a damaged header for the end, and so does it where a file is cut off."""
        archive.fileobj.seek(archive.offset)
        rest = archive.fileobj.read(CHECKED_END_BYTES)
        if rest.strip(b"\0") or len(rest) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError(f"it breaks off after {archive.offset:,} bytes")


def _content(archive: tarfile.TarFile, info: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(info)
    assert file is not None
    return file.read()


def _key_and_end(name: str) -> tuple[str, str]:
    found = re.fullmatch(r"((?:.*/)?[^./]*)\.?(.*)", name, re.DOTALL)
    assert found is not None
    return found[1], found[2].lower()


def _one_for_each_sample(found: list[Listed]) -> Iterator[Listed]:
    """Beside 0001.jpg, 0001.mask.png is no sample. But cat.1.jpg and cat.2.jpg are two."""
    samples, ends = defaultdict[str, list[Listed]](list), set[str]()
    for each in found:
        key, end = _key_and_end(each.name)
        samples[key].append(each)
        ends.add(end)
    if len(ends) > MOST_ROLES or len(samples) <= MOST_ROLES:
        return iter(found)
    return (min(own, key=lambda each: (each.name.count("."), each.name)) for own in samples.values())
