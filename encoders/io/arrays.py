"""Read .npy and .npz files. Nothing in them is ever unpickled."""

import mmap
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from encoders.errors import InputError

MAX_NPZ_BYTES = 1 << 32
PART_NUMBERS = 1 << 20
# Beyond this, a sum of squares overflows float32. Such values are a code for "no data".
LARGEST_VALUE = 1e18


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read a file's arrays, by name. A .npy file is mapped, but a .npz file has to be read into memory."""
    try:
        if not zipfile.is_zipfile(path):
            return {path.stem: np.lib.format.open_memmap(path, mode="r")}
        with np.load(path) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_NPZ_BYTES:
                raise ValueError("it holds over 4 GiB, the limit for .npz; use .npy files")
            return {key: np.asarray(archive[key]) for key in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects; convert text with astype(str)" if "bject" in str(error) else error
        raise InputError(f"Cannot read {path} as arrays: {cause}.") from None


def array_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Read the shapes in a .npz file's headers. A damaged file has none, and `read_arrays` says why."""
    shapes = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    np.lib.format.read_magic(member)
                    shapes[name.removesuffix(".npy")] = np.lib.format.read_array_header_1_0(member)[0]
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, zlib.error):
        return {}
    return shapes


def in_parts(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield copies of an array's rows, a few at a time. A mapped file's pages are given back after each."""
    size, base = max(1, PART_NUMBERS // max(1, values[:1].size)), values
    while isinstance(base.base, np.ndarray):
        base = base.base
    for start in range(0, len(values), size):
        yield np.array(values[start : start + size])
        if isinstance(base.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            base.base.madvise(mmap.MADV_DONTNEED)


def as_text(value: object) -> str:
    """Turn a value into a label."""
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, float):
        return "" if np.isnan(plain) else str(int(plain) if plain.is_integer() else plain)
    return plain.decode(errors="replace") if isinstance(plain, bytes) else str(plain)


def as_floats(values: np.ndarray) -> np.ndarray:
    """Convert to float32, with NaN for infinite and absurdly large values."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(values, np.float32)
        return np.where(np.abs(values) <= LARGEST_VALUE, values, np.float32(np.nan))
