"""Changes to the whole process, which only the command line makes. A library call makes none."""

import atexit
import ctypes
import gc
import io
import logging
import os
import platform
import sys
import warnings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OLD_GLIBC_MMAP_LIMIT = 1 << 25
KEPT_BYTES = 1 << 30


def set_up_process() -> None:
    """Make the process fast, and its libraries quiet."""
    keep_freed_memory()
    skip_full_collections()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be text in any encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", module="PIL")  # We name each image that cannot be used ourselves.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    logging.getLogger("onnxscript").setLevel(logging.ERROR)  # It would list what it cannot simplify.
    # transformers would list a backbone's head for its own task, which is not used.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's temporaries to the kernel, only to fault them in again.

    A user who set either threshold in the environment keeps that choice.
    """
    if platform.libc_ver()[0] != "glibc" or {"MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"} & set(
        os.environ
    ):
        return
    mallopt = ctypes.CDLL(None).mallopt
    if not mallopt(_M_MMAP_THRESHOLD, KEPT_BYTES):
        mallopt(_M_MMAP_THRESHOLD, _OLD_GLIBC_MMAP_LIMIT)
    mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


def skip_full_collections() -> None:
    """Stop the collector from walking torch's imports, which takes two seconds and frees little."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
