"""Read .npy and .npz files. Nothing in them is ever unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from encoders.errors import InputError

MAX_NPZ_BYTES = 1 << 32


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


def as_text(value: object) -> str:
    """Turn a value into a label."""
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, float):
        return "" if np.isnan(plain) else str(int(plain) if plain.is_integer() else plain)
    return plain.decode(errors="replace") if isinstance(plain, bytes) else str(plain)
